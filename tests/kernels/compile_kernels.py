"""Compiles the kernels for a GPU that need not be here, and prints their resources as JSON.

    python -m tests.kernels.compile_kernels 90

The public operations run on CPU tensors, with each launch turned into a compilation. So the kernels,
constants and specialisations are those that a real run would build.
"""

import importlib
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
from functools import partial
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

import gatepool_kernels
from tests.kernels.adam_cases import adam_case
from tests.kernels.cases import (
    assign_case,
    attention_case,
    feature_tensors,
    features_case,
    gate_case,
    joint_case,
    loss_case,
    mixture_case,
    netvlad_case,
    norm_case,
    scales_of,
)


def workloads(batch, frames):
    """Named (case, autocast dtype) pairs."""
    pooling = partial(netvlad_case, [frames] * batch, frames)
    features = partial(features_case, [frames] * batch, frames)
    drawn = {"picked_from": frames * batch, "scaled": True}
    yield "youtube", joint_case(features(1024, 256, **drawn), features(128, 128, **drawn)), torch.bfloat16
    yield "half features", features(2048, 16, torch.float16, scaled=True), torch.bfloat16
    yield "audio, trainable", pooling(128, 128, torch.bfloat16), None
    yield "odd, evaluation", pooling(37, 5, torch.float16, training=(False, False)), None
    yield "float32", pooling(768, 64), None
    yield "float16", pooling(384, 512), torch.float16
    yield "wide", pooling(4096, 1), None
    yield "many clusters", pooling(24, 4000, stored=True), torch.bfloat16
    for name, channels, dtype, options in (
        ("picture norm", 24, torch.bfloat16, {"relu": True}),
        ("narrow norm", 4, torch.float16, {"relu": True}),
        ("float32 norm", 192, torch.float32, {"relu": True}),
        ("odd norm, evaluation", 37, torch.float32, {"relu": True, "training": False}),
    ):
        yield name, norm_case((batch, frames, channels), [frames] * batch, dtype, **options), None
    yield "groups", assign_case((batch, frames, 1024), [frames] * batch, 8, torch.bfloat16), None
    yield "words to regions", attention_case([24] * batch, [36] * batch, torch.bfloat16), None
    yield "steered", attention_case([24] * batch, [36] * batch, torch.bfloat16, steered=True), None
    yield "hidden norm", norm_case((batch, 1024), None, torch.bfloat16), None
    yield "hidden gate", gate_case((batch, 1024), torch.bfloat16), None
    yield "class gate", gate_case((batch, 3862)), None
    yield "two experts", mixture_case(batch, 2, 3862, torch.bfloat16), None
    yield "many experts", mixture_case(batch, 16, 400), None
    yield "loss", loss_case(batch, 3862, frames), None
    yield "half loss", loss_case(batch, 400, frames, torch.bfloat16), None


def updates(batch):
    """Named optimiser cases. The wide projection has fewer rows than in the model, which changes only a bound."""
    half = torch.bfloat16
    yield "wide projection", adam_case((2048, 1024), batch, half, copy=half)
    yield "expert gates", adam_case((64, 11586), batch, half, copy=half, penalty=0.1)
    yield "odd factors", adam_case((37, 75), batch, torch.float16, copy=torch.float16, penalty=0.1)
    yield "float32 factors", adam_case((262, 128), batch, penalty=0.1)
    yield "stored gradient", adam_case((batch,), None, half, copy=half)
    yield "partition", adam_case((batch,), None, penalty=0.1, offset=1)


def calls(batch, frames):
    for name, case, autocast in workloads(batch, frames):
        yield name, partial(case.actual, "cpu", autocast=autocast)
    for name, widths, dtype in (("youtube", (1024, 128), torch.uint8), ("odd, wide", (37, 4096), torch.float32)):
        tensors = [feature_tensors([frames] * batch, frames, width, dtype, picked_from=frames) for width in widths]
        yield name, partial(scales_of, tensors, "cpu")
    for name, case in updates(batch):
        yield name, partial(case.actual, "cpu")


def kernel_names():
    modules = pkgutil.walk_packages(gatepool_kernels.__path__, "gatepool_kernels.")
    return sorted(
        name
        for module in modules
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, triton.JITFunction) and name.endswith("_kernel")
    )


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "kernel": kernel.name,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared": kernel.metadata.shared + int(usage["SHARED"]),
        "atomics": len(re.findall(r"\b(?:atom|red)\.", kernel.asm["ptx"])),
        "tensor_cores": "mma." in kernel.asm["ptx"],
        "prefetches": "cp.async" in kernel.asm["ptx"],
    }


def main(capability):
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
    )
    launched, seen, run = [], set(), triton.JITFunction.run

    def compile_only(self, *args, grid, warmup, **kwargs):
        launched.append(run(self, *args, grid=grid, warmup=True, **kwargs))

    def build(batch, frames):
        """The kernels that these sizes need, and that no earlier call built."""
        for name, call in calls(batch, frames):
            call()
            while launched:
                kernel = launched.pop(0)
                if kernel.hash not in seen:
                    seen.add(kernel.hash)
                    yield {"workload": name, **resources(kernel)}

    triton.JITFunction.run = compile_only
    built = list(build(3, 7))
    # Triton specialises integers on being 1 and on being multiples of 16.
    rebuilt = [*build(1, 1), *build(16, 16)]
    json.dump({"defined": kernel_names(), "built": built, "rebuilt": rebuilt}, sys.stdout, indent=1)


if __name__ == "__main__":
    main(int(sys.argv[1]))
