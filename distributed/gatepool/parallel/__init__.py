"""Collectives over torch.distributed. Without a process group, each acts as it would on one rank."""

import lazy_loader

# The stub lists the names. `pack` needs only those that import no torch until there are several ranks.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
