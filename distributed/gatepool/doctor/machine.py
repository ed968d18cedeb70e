"""Checks of one machine. Each imports what it tries, since the import may be what is broken."""

import io
import shutil
import subprocess
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image

from gatepool.parallel import local_device

_LEAST_DRIVER = 580  # For CUDA 13, which DALI's wheel is built with.
_LEAST_CAPABILITY = (8, 0)


class Finding(NamedTuple):
    status: Literal["ok", "absent", "failed"]
    detail: str
    remedy: str = ""


def driver() -> Finding:
    if not shutil.which("nvidia-smi"):
        return Finding("absent", "no NVIDIA driver", f"for a GPU, install driver {_LEAST_DRIVER} or later")
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    done = subprocess.run(query, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    version = done.stdout.split()[0]
    if int(version.partition(".")[0]) < _LEAST_DRIVER:
        return Finding("failed", f"{version} is too old for CUDA 13", f"install driver {_LEAST_DRIVER} or later")
    return Finding("ok", version)


def gpus() -> Finding:
    if not torch.cuda.is_available():
        if not shutil.which("nvidia-smi"):
            return Finding("absent", "none, so training runs on the CPU")
        remedy = "check CUDA_VISIBLE_DEVICES and the job's GPUs" if torch.version.cuda else "install torch with CUDA"
        return Finding("failed", f"there is a driver, but torch {torch.__version__} finds no GPU", remedy)
    device = local_device()
    torch.ones(8, 8, device=device).matrix_power(2).sum().item()
    detail = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name(device)}"
    if torch.cuda.get_device_capability(device) < _LEAST_CAPABILITY:
        return Finding("failed", f"{detail}, without bf16", "train with train.precision=fp32 kernels=reference")
    return Finding("ok", detail)


def dali() -> Finding:
    from gatepool.data.readers.dali import picture_graph

    file, device = io.BytesIO(), local_device()
    Image.new("RGB", (64, 48), (200, 100, 50)).save(file, "JPEG")
    given = {"pictures": [np.frombuffer(file.getvalue(), np.uint8)], "view": np.array([[1, 0.5, 0.5, 0]], np.float32)}
    colour = picture_graph(32, True, device).run(**given).float().mean((0, 1, 2)).cpu()
    torch.testing.assert_close(colour, torch.tensor([200.0, 100, 50]), rtol=0, atol=4)
    return Finding("ok", f"decodes JPEG on the {'GPU' if device.type == 'cuda' else 'CPU'}")


def triton() -> Finding:
    from gatepool_kernels import mixture, use_backend

    if (device := local_device()).type != "cuda":
        return Finding("absent", "not used without a GPU: the kernels' plain-torch references run")
    gates, experts = torch.randn(5, 3, 77, device=device), torch.randn(5, 2, 77, device=device)
    with use_backend("reference"):
        expected = mixture(gates, experts)
    with use_backend("triton"):
        torch.testing.assert_close(mixture(gates, experts), expected, rtol=1e-3, atol=1e-5)
    return Finding("ok", "compiles a kernel that agrees with its reference")


def deepspeed() -> Finding:
    from gatepool.engine.run import library_versions

    return Finding("ok", library_versions()["deepspeed"])
