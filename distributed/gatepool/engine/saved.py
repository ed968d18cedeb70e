"""A trained model on disk: a run's best checkpoint, or an export."""

import sys
from pathlib import Path

from gatepool.config.stored import EXPORT_FILE, stored_model
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.progress import Progress
from gatepool.engine.run import Run
from gatepool.engine.tensors import Tensors, read_tensors
from gatepool.errors import DamagedError, GatepoolError
from gatepool.storage import Location, locate, stamp

WEIGHTS_FILE = "model.safetensors"


class Export(Run):
    """It is written last, so an export counts once this is there."""

    progress: Progress
    checksum: int
    extractor_files: dict[str, str] = {}


class Saved:
    def __init__(self, folder: str | Location) -> None:
        self.folder = locate(folder)
        file = stored_model(self.folder)
        self.run = Export.read(file) if file.name == EXPORT_FILE else Run.read(file)
        if isinstance(self.run, Export):
            self._refuse_own_code()
            for name, modality in self.run.data_schema.modalities.items():
                if modality.extractor and (own := self.run.extractor_files.get(name)):
                    if not stamp(self.folder / own):
                        raise DamagedError(f"{self.folder / own} is missing")
                    modality.extractor.weights = str(self.folder.absolute() / own)

    def best(self) -> tuple[Tensors, Progress]:
        if isinstance(self.run, Export):
            return read_tensors(self.folder / WEIGHTS_FILE, self.run.checksum), self.run.progress
        return Checkpoints(self.folder).best()

    def _refuse_own_code(self) -> None:
        """An export may be a stranger's. The classes that it names must be installed, and not come with it."""
        config, folder = self.run.config, Path(str(self.folder)).resolve()
        names = [config.model.name, *config.model.encoders.values(), *(each.task for each in config.stage_settings())]
        for module in (name.partition(":")[0] for name in names if name and ":" in name):
            for root in sys.path:
                path = Path(root, *module.split(".")).resolve()
                if path.is_relative_to(folder) and (path.exists() or any(path.parent.glob(f"{path.name}.*"))):
                    raise GatepoolError(f"{self.folder} brings its own code: read {module}, and install it elsewhere")
