"""A run folder: what was trained, on what, and with which settings."""

import json
from importlib import import_module
from typing import Any

from gatepool import __version__
from gatepool.config import Config, to_yaml
from gatepool.config.nested import differences
from gatepool.config.stored import EXPORT_FILE, RUN_FILE
from gatepool.errors import GatepoolError, some
from gatepool.files import Document, read_text, write_text
from gatepool.schema import Schema
from gatepool.storage import Location, names_in, stamp

CONFIG_FILE, METRICS_FILE = "config.yaml", "metrics.jsonl"
CHECKPOINTS, TENSORBOARD = "checkpoints", "tensorboard"
_LIBRARIES = ("torch", "triton", "deepspeed", "webdataset", "nvidia.dali", "av")
# A resumed run may change these, and `train.*` but for its metric and what it trains.
_FREE = ("kernels", "eval_batch", "max_corrupt", "stall_seconds", "wandb", "input.cache_gb", "stages", "train.")
FIXED_KEYS = ("train.metric", "train.trainable", "train.frozen", "train.task", "train.main")


class OnData(Document):
    """Settings, and which samples they were used on."""

    config: Config
    data_fingerprint: str
    source_fingerprint: str | None = None

    def check_same_samples(self, planned: "OnData") -> None:
        for key in ("data", "source"):
            if getattr(planned, f"{key}_fingerprint") != getattr(self, f"{key}_fingerprint"):
                raise GatepoolError(
                    f"{planned.config.out} was trained on {getattr(self.config, key)}, and "
                    f"{getattr(planned.config, key)} holds other samples: choose a new out="
                )


class Run(OnData):
    data_schema: Schema
    versions: dict[str, str] = {}

    @classmethod
    def open(cls, folder: Location) -> "Run":
        if not stamp(folder / RUN_FILE):
            raise GatepoolError(f"{folder} is not a run: it has no {RUN_FILE}")
        return cls.read(folder / RUN_FILE)

    def store(self, folder: Location) -> None:
        self.write(folder / RUN_FILE)
        write_text(folder / CONFIG_FILE, to_yaml(self.config))

    def changes(self, planned: "Run", stage: int) -> list[str]:
        """What continuing as `planned` would change. Refuses what would make it another run."""
        config = planned.config
        self.check_same_samples(planned)
        if stage >= len(config.stage_settings()):
            raise GatepoolError(f"{config.out} has reached stage {stage + 1}, which these settings lack")
        before, after = (
            each.model_dump(exclude={"data", "source", "out", "tune"})
            | {"train": each.stage_settings()[stage].model_dump()}
            for each in (self.config, config)
        )
        changed = differences(before, after)
        if fixed := [text for key, text in changed.items() if key in FIXED_KEYS or not key.startswith(_FREE)]:
            raise GatepoolError(f"{config.out} cannot continue with {some(fixed)}: choose a new out=")
        return list(changed.values())


def logged(folder: Location, split: str | None = None) -> list[dict[str, Any]]:
    """The records of metrics.jsonl, without a last line that is still being written or that a kill has cut."""
    *lines, _ = (read_text(path) if stamp(path := folder / METRICS_FILE) else "").split("\n")
    return [record for record in map(json.loads, lines) if split in (None, record["split"])]


def library_versions() -> dict[str, str]:
    return {"gatepool": __version__} | {name: str(import_module(name).__version__) for name in _LIBRARIES}


def refuse_foreign_files(folder: Location) -> None:
    if stamp(folder):
        raise GatepoolError(f"{folder} is a file; a run is a folder")
    present = set(names_in(folder))
    if EXPORT_FILE in present:
        raise GatepoolError(f"{folder} is an export: choose a new out=")
    if RUN_FILE not in present and (ours := present & {CONFIG_FILE, METRICS_FILE, CHECKPOINTS, TENSORBOARD}):
        raise GatepoolError(f"{folder} is not a run, and training would overwrite its {min(ours)}")
