"""Apart from the tests, so that a worker which unpickles it need not import torch."""

import os

from gatepool.data.sources.item import FileItem


class Crashing(FileItem):
    def load(self, media):
        return os._exit(1) if self.key == "7.npy" else super().load(media)
