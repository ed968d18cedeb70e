"""What a dataset holds, and so what a model trained on it takes and predicts."""

from collections.abc import Container
from typing import Any, Literal

from pydantic import BaseModel, Field

Kind = Literal["features", "pictures", "sound", "text"]

SAMPLE_RATE = 16_000
NO_LABEL = -1
TARGETS = "gatepool_targets"
"""Numeric targets are stored as features of this name, which no model is given."""
CAPTION = "caption"
"""The modality of what is said about a sample."""
BOXES, DETECTIONS = "boxes", "detections"
"""Those of a detector's places and class probabilities, with a row for each region."""
SLOTS = "gatepool_slots"
"""The cells of several label columns are also stored as text of this name, as JSON, which no model is given."""
SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unk>")
PAD, START, END, UNKNOWN = range(len(SPECIAL_WORDS))


class Pretrained(BaseModel):
    """A Hugging Face model, without its weights."""

    name: str
    revision: str | None
    config: dict[str, Any]
    preprocessor: dict[str, Any] = {}


class Modality(BaseModel):
    kind: Kind
    width: int | None = None
    """Values in a frame of features, or words in a vocabulary."""
    dtype: Literal["uint8", "float16", "float32"] | None = None
    """How features are held in a batch. Bytes are quantised as YouTube-8M's are."""
    extractor: "Extractor | None" = None
    """What made these features. The rest is set for a run, from its settings and training samples."""

    grid: int | None = 1
    """The most cells across a picture's grid that an encoder gives. Stills keep them all, which is None."""
    pretrained: Pretrained | None = None
    size: int | None = None
    """The side of that model's pictures, or its most tokens."""
    tokeniser: str | None = None
    """As the `tokenizers` library writes it."""

    @property
    def is_grid(self) -> bool:
        raw = self.extractor.source if self.extractor else self
        return raw.grid != 1

    @property
    def raw_kind(self) -> Kind:
        return self.extractor.source.kind if self.extractor else self.kind


class Extractor(BaseModel):
    source: Modality
    checksum: int | None = None
    """Of the encoder's weights."""
    projection: str | None = None
    """Centring, whitening and scale, as safetensors in base64."""
    quantised: bool = False
    weights: str | None = Field(None, repr=False)
    """An export's copy of the encoder's, to be read in place of the hub's while it is there."""

    @property
    def has_class_token(self) -> bool:
        config = self.source.pretrained.config if self.source.pretrained else {}
        return "num_attention_heads" in config.get("vision_config", config)

    def agrees_with(self, other: "Extractor", *, any_view: bool) -> bool:
        """Whether their features lie in the same space, and unless `any_view`, see pictures alike."""
        same_view = (self.source.size, self.source.grid) == (other.source.size, other.source.grid)
        return (self.checksum, self.projection) == (other.checksum, other.projection) and (any_view or same_view)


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

    captions: Modality | None = None
    """For a model that is trained on them."""
    slots: dict[str, list[str]] = {}
    """For a model that fills them, each label column's words in training."""
    images_are_video: bool = False
    """Whether data without `video` gives its `image` instead, as a video of one frame."""
    ignored: list[str] = []
    """Modalities that count as absent whatever the data holds, since the model was fine-tuned without them."""

    def name_among(self, modality: str, stored: Container[str]) -> str:
        if modality in self.ignored:
            return ""
        stands_in = self.images_are_video and modality == "video" and modality not in stored
        return "image" if stands_in else modality

    @property
    def taken(self) -> dict[str, Modality]:
        return {name: each for name, each in self.modalities.items() if name not in self.ignored}

    @property
    def outputs(self) -> int:
        return len(self.targets or self.classes.names)
