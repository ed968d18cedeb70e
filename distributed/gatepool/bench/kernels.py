"""Each group of kernels, forward and back, beside its reference."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.bench.timing import seconds_each
from gatepool.engine.graphs import Replayed
from gatepool.errors import GatepoolError
from gatepool.models.gated_pooling import GatedPooling
from gatepool_kernels import Backend, cross_entropy, use_backend

Work = Callable[[], Tensor]


def time_kernels(model: nn.Module, batch: Batch, device: torch.device, bf16: bool) -> dict[str, Any]:
    if not isinstance(model, GatedPooling):
        raise GatepoolError("bench kernels times the parts of the built-in model; use bench step for your own")
    with torch.no_grad():
        pooled = model.pooling(model.inputs(batch.inputs))
        hidden = model.projection(pooled).requires_grad_()
    parts: dict[str, tuple[Work, Tensor | None]] = {
        "pooling": (lambda: model.pooling(model.inputs(batch.inputs)), torch.randn_like(pooled)),
        "head": (lambda: cross_entropy(model.classify(hidden), batch.labels), None),
    }
    backends: list[Backend] = ["reference", "triton"] if device.type == "cuda" else ["reference"]
    results = {}
    for name, (forward, upstream) in parts.items():
        outputs = []
        for backend in backends:
            with use_backend(backend):
                work = forward_and_back(model, forward, upstream, device, bf16)
                torch.manual_seed(0)
                outputs.append(work().float())
                results[f"{name}_{backend}_ms"] = 1e3 * seconds_each(graphed(work, device), device)
        if len(outputs) > 1:
            results[f"{name}_error"] = float((outputs[1] - outputs[0]).norm() / outputs[0].norm())
    return results


def forward_and_back(
    module: nn.Module, forward: Work, upstream: Tensor | None, device: torch.device, bf16: bool
) -> Work:
    gradient = upstream.bfloat16() if upstream is not None and bf16 else upstream

    def work() -> Tensor:
        module.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, bf16):
            out = forward()
        out.backward(gradient)
        return out.detach()

    return work


def graphed(work: Callable[[], object], device: torch.device) -> Callable[[], object]:
    """As training runs it: on a GPU, from a CUDA graph."""
    if device.type != "cuda":
        return work

    def without_output(_: None) -> None:
        work()

    replayed = Replayed(without_output, None)
    return lambda: replayed(None)
