"""`gatepool export`: a folder with all that predicting needs, and no more."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from gatepool import __version__
from gatepool.config.stored import EXPORT_FILE
from gatepool.engine.progress import Progress
from gatepool.engine.saved import WEIGHTS_FILE, Export, Saved
from gatepool.engine.scoring import task_with
from gatepool.engine.tensors import write_tensors
from gatepool.engine.trained import extractor_of
from gatepool.errors import GatepoolError
from gatepool.storage import copy, locate, names_in, remove, stamp, walk

ONNX_FILE = "model.onnx"


def export(run: str | Path, out: str | Path, *, onnx: bool = False) -> dict[str, Any]:
    """Write a run's best model to `out`, with its extractors, preprocessing and thresholds."""
    saved, target, cpu = Saved(run), locate(out), torch.device("cpu")
    if stamp(target) or names_in(target):
        raise GatepoolError(f"{out} is not empty: choose a new folder")
    (weights, progress), stored = saved.best(), saved.run
    config, schema, files = stored.config, stored.data_schema, {}
    result: dict[str, Any] = {"export": str(target), "step": progress.step}

    with TemporaryDirectory(prefix="gatepool-") as scratch, ExitStack() as undo:
        folder = Path(scratch)
        if onnx:
            from gatepool.engine.onnx_graph import write_onnx  # The exporter is slow to import.

            task = task_with(weights, schema, config, cpu, progress.stage)
            task.thresholds = progress.thresholds
            result["onnx_difference"] = write_onnx(task, folder / ONNX_FILE)
        for number, (name, modality) in enumerate(schema.modalities.items()):
            if modality.extractor and name not in schema.ignored:
                files[name] = f"extractor-{number}.safetensors"
                write_tensors(folder / files[name], extractor_of(modality.extractor, cpu).encoder.state_dict())
            if modality.extractor:
                modality.extractor.weights = None
        Export(
            **dict(stored)
            | {
                "config": config.without_places(),
                "versions": stored.versions | {"gatepool": __version__},
                "progress": Progress(step=progress.step, stage=progress.stage, best=progress.best),
                "checksum": write_tensors(folder / WEIGHTS_FILE, weights),
                "extractor_files": files,
            }
        ).write(folder / EXPORT_FILE)

        written = walk(folder)
        for path in sorted(written, key=lambda path: path.name == EXPORT_FILE):
            undo.callback(remove, target / path.name)
            copy(path, target / path.name)
        undo.pop_all()
    return result | {"files": [path.name for path in written], "bytes": sum(each.size for each in written.values())}
