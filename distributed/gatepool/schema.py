"""What a dataset holds, and so what a model trained on it takes and predicts."""

from typing import Literal

from pydantic import BaseModel, Field

Kind = Literal["features", "pictures", "sound"]

SAMPLE_RATE = 16_000
NO_LABEL = -1
TARGETS = "gatepool_targets"
"""Numeric targets are stored as features of this name, which no model is given."""


class Modality(BaseModel):
    kind: Kind
    width: int | None = None
    """Values in a frame of features."""
    dtype: Literal["uint8", "float16", "float32"] | None = None
    """How features are held in a batch. Bytes are quantised as YouTube-8M's are."""


class Classes(BaseModel):
    names: list[str] = []
    """By class id."""
    numeric: bool = False
    """Whether the source's labels were the ids themselves."""
    fixed: bool = False
    """Whether a class file gave the list, so that no label may add to it."""


class MediaSettings(BaseModel):
    """How videos and images become stored frames."""

    fps: float = Field(4.0, gt=0, le=240)
    short_side: int = Field(256, ge=16, le=4096)
    video: Literal["frames", "h264", "keep"] = "frames"
    """JPEG frames, the same frames as H.264, or the file as it came."""


class Schema(BaseModel):
    modalities: dict[str, Modality]
    classes: Classes
    media: MediaSettings
    class_counts: list[int]
    """Training samples of each class."""
    samples: int
    """Training samples in all."""
    has_one_label: bool = False
    """Whether that holds for every training sample."""
    targets: dict[str, tuple[float, float]] = {}
    """For regression, each one's mean and standard deviation in training."""

    @property
    def outputs(self) -> int:
        return len(self.targets or self.classes.names)
