"""A training step as one CUDA graph. Launching its few hundred kernels from Python takes longer than they run."""

from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

_WARM_UP_CALLS = 3

Input = TypeVar("Input")
Output = TypeVar("Output")


def is_capturable(model: nn.Module) -> bool:
    """A part says `capturable = False` if it reads from the device, or if its shapes change."""
    return all(getattr(module, "capturable", True) for module in model.modules())


class Replayed(Generic[Input, Output]):
    """`work`, captured once. Its inputs must keep their shapes, and no other thread may use the GPU meanwhile."""

    def __init__(self, work: Callable[[Input], Output], example: Input) -> None:
        self._input = tree_map_only(Tensor, torch.clone, example)
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_CALLS):  # Triton compiles and cuBLAS allocates here.
                work(self._input)
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._output = work(self._input)

    def __call__(self, given: Input) -> Output:
        for fixed, new in zip(tree_leaves(self._input), tree_leaves(given), strict=True):
            if fixed is not None:
                fixed.copy_(new)
        self._graph.replay()
        output: Output = tree_map_only(Tensor, torch.clone, self._output)
        return output
