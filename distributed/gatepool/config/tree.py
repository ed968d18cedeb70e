"""Every setting, with its default. docs/configuration.md describes them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from gatepool.config.nested import flatten
from gatepool.errors import GatepoolError, some


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int) else value


def _with_dots(value: Any) -> Any:
    """A key such as `inputs.encoders` arrives as two."""
    return flatten(value) if isinstance(value, dict) else value


T = TypeVar("T")
OneOrMore = Annotated[list[T], BeforeValidator(_as_list), Field(min_length=1)]
PictureSize = Annotated[int, Field(ge=16, le=1024)]
Precision = Literal["auto", "bf16", "fp32"]
Share = Annotated[float, Field(ge=0, lt=1)]
KAGGLE_PAIRS = 20


def uses_bf16(precision: Precision, device_type: str) -> bool:
    return precision == "bf16" or (precision == "auto" and device_type == "cuda")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_flag_as_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation not in (bool, bool | None):
            raise ValueError("this is not a true-or-false setting")
        return value


class FeatureInput(Section):
    frames: PositiveInt = 300
    resample: bool = False


class PictureInput(Section):
    frames: PositiveInt = 8
    size: PictureSize | None = None
    zoom: float = Field(1.2, ge=1, le=4)
    flip: bool = False
    nvdec: bool = False


class SoundInput(Section):
    seconds: float = Field(10, ge=0.1)
    mels: int = Field(64, ge=8, le=128)


class TextInput(Section):
    tokens: int = Field(128, ge=3, le=8192)
    words: PositiveInt = 30_000
    min_count: PositiveInt = 2
    captions: int = Field(1, ge=1, le=64)


class InputConfig(Section):
    features: FeatureInput = FeatureInput()
    pictures: PictureInput = PictureInput()
    sound: SoundInput = SoundInput()
    text: TextInput = TextInput()
    cache_gb: NonNegativeFloat = 8


class ModelConfig(Section):
    name: str = "gated-pooling"
    options: dict[str, Any] = {}

    encoders: dict[str, str] = {}
    finetune: bool = False
    word_width: PositiveInt = 300
    word_dropout: Share = 0
    encoder_width: PositiveInt = 128
    feature_norm: Literal["joint", "separate", "none"] = "none"

    pooling: Literal[
        "netvlad", "netrvlad", "netfv", "nextvlad", "soft-dbow", "gated-dbof", "gru", "lstm", "mean", "max"
    ] = "netvlad"
    clusters: OneOrMore[PositiveInt] = [32]
    groups: OneOrMore[PositiveInt] = [8]
    joined: bool = False
    pooled_dropout: Share = 0
    hidden: PositiveInt | None = 512
    hidden_norm: bool = False
    hidden_activation: bool = False
    dropout: Share = 0

    hidden_gate: bool = True
    gate_reduction: PositiveInt | None = None
    experts: int = Field(2, ge=0, le=64)
    expert_hidden: PositiveInt | None = None
    class_gate: bool = True
    branches: PositiveInt = 3
    temperature: NonNegativeFloat = 3

    width: PositiveInt = 128
    layers: PositiveInt = 2
    heads: PositiveInt = 4
    set_pooling: Literal["max", "min", "sum", "mean", "attention"] = "max"
    early: Literal["concatenate", "add"] = "concatenate"
    late: Literal["mean", "max"] = "mean"
    rank: PositiveInt = 4
    annealing: PositiveInt = 50

    direction: Literal["t2i", "i2t", "both"] = "t2i"
    sharpness: PositiveFloat = 9
    aggregation: Literal["mean", "max", "sum", "logsumexp"] = "mean"
    aggregation_sharpness: PositiveFloat = 6
    iterations: PositiveInt = 3
    similarity_width: PositiveInt = 256
    margin: PositiveFloat = 0.2

    factored: bool = False
    coverage: NonNegativeFloat = 0
    label_smoothing: float = Field(0, ge=0, le=0.5)
    scheduled_sampling: Share = 0
    baseline: Literal["samples", "greedy"] = "samples"
    template: dict[str, str] = {}

    mmd_weight: NonNegativeFloat = 1
    coral_weight: NonNegativeFloat = 100
    norm_weight: NonNegativeFloat = 1e-4
    clip_frames: int = Field(4, ge=2)

    init: Literal["published", "prior"] = "prior"
    norm_momentum: float = Field(0.1, gt=0, le=1)
    norm_eps: PositiveFloat = 1e-3

    @property
    def attention_heads(self) -> int:
        """Only a model that has attention asks, so only there must they divide the width."""
        if self.width % self.heads:
            raise GatepoolError(f"model.heads={self.heads} does not divide model.width={self.width}")
        return self.heads


class DecodeConfig(Section):
    beam: int = Field(3, ge=1, le=100)
    temperature: NonNegativeFloat = 0
    words: int = Field(20, ge=1, le=1000)


class UpdateConfig(Section):
    losses: OneOrMore[str] = ["*"]
    moves: OneOrMore[str] = ["*"]


class TrainConfig(Section):
    epochs: PositiveFloat = 30
    steps: PositiveInt | None = None
    batch: PositiveInt = 32
    accumulate: PositiveInt = 1
    trainable: OneOrMore[str] = ["*"]
    frozen: Annotated[list[str], BeforeValidator(_as_list)] = []
    losses: OneOrMore[str] = ["*"]
    updates: list[UpdateConfig] = []
    streams: dict[Literal["unlabelled", "target"], NonNegativeInt] = {}

    lr: PositiveFloat = 1e-3
    pretrained_lr: PositiveFloat = 0.1
    rates: Annotated[dict[str, PositiveFloat], BeforeValidator(_with_dots)] = {}
    schedule: Literal["cosine", "staircase", "constant"] = "cosine"
    warmup: Share = 0
    decay: float = Field(0.8, gt=0, le=1)
    decay_samples: PositiveInt = 4_000_000
    momentum: Share = 0.9
    clip: PositiveFloat | None = 1.0
    weight_decay: NonNegativeFloat = 0
    penalty: NonNegativeFloat = 0
    penalised: OneOrMore[str] = ["*.mixture.*.weight"]
    max_skipped: PositiveInt = 20

    metric: str | None = None
    validate_every: PositiveInt | None = None
    validate_samples: PositiveInt | None = None
    patience: PositiveInt | None = None
    checkpoint_every: PositiveInt = 2000
    log_every: PositiveInt = 20

    zero: int = Field(0, ge=0, le=3)
    precision: Precision = "auto"
    sync_norm: bool | None = None
    wide: PositiveInt | None = 2**22
    graphs: bool | None = None
    profile: bool = False

    def ordered_updates(self) -> list[UpdateConfig]:
        return self.updates or [UpdateConfig(losses=self.losses)]

    def rank_batch(self, ranks: int) -> int:
        """Samples in one rank's forward pass."""
        parts = ranks * self.accumulate
        if self.batch % parts:
            lower = self.batch // parts * parts
            raise GatepoolError(
                f"train.batch={self.batch} does not divide among {ranks} ranks x {self.accumulate} accumulation "
                f"steps: use {some(size for size in (lower, lower + parts) if size)}"
            )
        if self.batch // self.accumulate < 2:
            raise GatepoolError("BatchNorm needs at least 2 samples in a forward pass: raise train.batch")
        return self.batch // parts

    def stream_batches(self, ranks: int) -> dict[str, int]:
        """The same for each stream, of which `data` holds the labelled samples."""
        size = self.rank_batch(ranks)
        return {"data": size} | {name: times * size for name, times in self.streams.items() if times}


class StageConfig(TrainConfig):
    task: str | None = None
    main: Literal["data", "source"] = "data"


class ExtractConfig(Section):
    """`gatepool extract`'s settings, which docs/encoders.md describes."""

    size: PictureSize | None = None
    grid: PositiveInt | None = None
    pca: PositiveInt | None = None
    quantise: bool = False
    batch: PositiveInt = 64
    precision: Precision = "auto"
    max_corrupt: float = Field(0.05, ge=0, le=0.5)


class PredictConfig(Section):
    """`gatepool predict`'s options, which docs/prediction.md describes."""

    top: PositiveInt = 5
    skip_bad: bool = False
    kaggle: str | Path | None = None
    coco: str | Path | None = None
    draw: str | Path | None = None
    beam: int | None = None
    temperature: float | None = None

    @property
    def depth(self) -> int:
        return max(self.top, KAGGLE_PAIRS) if self.kaggle else self.top


class TuneConfig(Section):
    space: dict[str, Any] = {}
    trials: PositiveInt | None = None
    hours: PositiveFloat | None = None
    searcher: Literal["optuna", "random"] = "optuna"
    scheduler: Literal["asha", "pbt", "none"] = "asha"
    rungs: int = Field(9, ge=1, le=1000)
    grace: int = Field(1, ge=1, le=1000)
    reduction: float = Field(3, gt=1)
    keep: PositiveInt = 3

    gpus: NonNegativeFloat | None = None
    ranks: PositiveInt | None = None
    cpus: PositiveFloat | None = None
    concurrent: PositiveInt | None = None

    @property
    def trial_ranks(self) -> int:
        ranks = self.ranks or max(1, int(self.gpus or 1))
        if self.gpus and self.gpus != ranks and (ranks > 1 or self.gpus > 1):
            raise GatepoolError(f"tune.gpus={self.gpus:g}: a trial takes part of one GPU, or a whole one for each rank")
        return ranks


class Config(Section):
    data: str
    out: str
    source: str | None = None
    init: str | None = None
    seed: NonNegativeInt = 0
    modalities: OneOrMore[str] | None = None
    task: str | None = None
    kernels: Literal["auto", "triton", "reference"] = "auto"
    eval_batch: PositiveInt = 128
    validation_subset: PositiveInt | None = None
    max_corrupt: float = Field(0.05, ge=0, le=0.5)
    stall_seconds: PositiveFloat | None = 600
    wandb: str | None = None
    input: InputConfig = InputConfig()
    model: ModelConfig = ModelConfig()
    decode: DecodeConfig = DecodeConfig()
    train: TrainConfig = TrainConfig()
    stages: list[dict[str, Any]] = []
    tune: TuneConfig = TuneConfig()

    def without_places(self) -> Self:
        """To hand to others. A plain path to the data stays, for `eval`, but a command or a query may hold a secret."""
        data = "" if self.data.startswith("pipe:") or "?" in self.data else self.data
        return self.model_copy(
            update={"data": data, "out": "", "source": self.source and "-", "init": None, "wandb": None}
        )

    def stage_settings(self) -> list[StageConfig]:
        """`train`, as each stage changes it. Without a `source`, its stages are left out."""
        shared = self.train.model_dump() | {"task": self.task}
        stages = [StageConfig(**shared | changes) for changes in self.stages or [{}]]
        kept = [stage for stage in stages if self.source or stage.main == "data"]
        if not self.source and stages[-1].main == "source":
            raise GatepoolError("this recipe learns from labelled images: add source=FOLDER")
        if self.source and all(stage.main == "data" for stage in stages):
            raise GatepoolError("no stage of this recipe trains on source=")
        return kept
