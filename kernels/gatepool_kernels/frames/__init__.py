from gatepool_kernels.frames.op import unit_scales
from gatepool_kernels.frames.state import Frames

__all__ = ["Frames", "unit_scales"]
