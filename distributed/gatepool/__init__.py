"""Distributed training for multimodal and video models. These functions are the command line's."""

import lazy_loader

__version__ = "0.1.0"

# The stub lists the names. Each is imported on first use, since torch, DALI and DeepSpeed take seconds to load.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
