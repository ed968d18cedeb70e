import math
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


class BufferRing:
    """Batch buffers, each reused once nothing refers to it. Fresh memory costs more to fault in than to fill."""

    def __init__(self, pinned: bool) -> None:
        self._pinned = pinned
        self._free: deque[NDArray[np.uint8]] = deque()

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        try:
            memory = self._free.pop()
        except IndexError:
            memory = np.empty(0, np.uint8)
        if len(memory) < size:
            memory = torch.empty(size, dtype=torch.uint8, pin_memory=self._pinned).numpy()
        # Through a memoryview, so that views of the lease keep the lease alive, and not just its memory.
        lease = np.frombuffer(memory.data[:size], dtype)
        weakref.finalize(lease, self._free.append, memory)
        return lease.reshape(shape)
