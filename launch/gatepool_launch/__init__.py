"""The command line, the launchers, searches and reports."""

import lazy_loader

# The stub lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
