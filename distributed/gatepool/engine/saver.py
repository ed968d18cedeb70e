"""Checkpoints written in the background. Training waits only for a copy into host memory."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.progress import Progress
from gatepool.engine.tensors import Tensors
from gatepool.parallel import beat, rank

Named = Iterable[tuple[str, Tensor]]


class Saver:
    """Every rank calls this alike, since gathering a tensor is a collective. Only rank 0 copies and writes."""

    def __init__(self, checkpoints: Checkpoints, before_each: Callable[[], None]) -> None:
        self._checkpoints, self._before_each = checkpoints, before_each
        self._writer = ThreadPoolExecutor(1, "gatepool-saver")
        self._writing: Future[None] | None = None
        self._weights: Tensors = {}
        self._moments: Tensors = {}

    def reserve(self, weights: Named, moments: Named) -> None:
        """Get memory for a stage's tensors in the background: faulting it in takes far longer than a copy."""
        self.wait()
        layouts = [{name: _Layout(tensor) for name, tensor in named} for named in (weights, moments)]

        def allocate() -> None:
            self._weights.clear()
            self._moments.clear()
            for held, wanted in zip((self._weights, self._moments), layouts, strict=True):
                held.update({name: layout.allocate() for name, layout in wanted.items()})

        if rank() == 0:
            self._writing = self._writer.submit(allocate)

    def save(self, progress: Progress, weights: Named, moments: Named) -> None:
        self.wait()
        for held, named in ((self._weights, weights), (self._moments, moments)):
            for name, tensor in named:
                if rank() == 0:
                    held[name].copy_(tensor)
        if rank() == 0:
            self._writing = self._writer.submit(self._write, progress.model_copy(deep=True))

    def check(self) -> bool:
        """Whether a write is under way. Raises the error of one that has failed."""
        if self._writing and self._writing.done():
            self.wait()
        return self._writing is not None

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            beat("waiting for a checkpoint to be written")
            writing.result()

    def close(self) -> None:
        """Let a write finish, whatever has ended the run."""
        self._writer.shutdown()

    def _write(self, progress: Progress) -> None:
        self._checkpoints.confirm_lock()
        self._before_each()
        self._checkpoints.save(progress, self._weights, self._moments)


class _Layout:
    """A tensor's strides are kept, so that transposing a wide layer's weight is left to the writer."""

    def __init__(self, tensor: Tensor) -> None:
        self._like, self._pinned = torch.empty_like(tensor, device="meta"), tensor.is_cuda

    def allocate(self) -> Tensor:
        return torch.zeros_like(self._like, device="cpu", pin_memory=self._pinned)
