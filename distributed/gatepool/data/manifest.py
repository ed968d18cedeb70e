from typing import Self

from pydantic import BaseModel, Field

from gatepool.errors import GatepoolError
from gatepool.files import Document
from gatepool.schema import Classes, MediaSettings, Modality
from gatepool.storage import Location, stamp

MANIFEST = "gatepool.json"
STAGING = ".packing"


class Shard(BaseModel):
    path: str
    """Relative to the manifest, or absolute, or a URL."""
    size: int


class SplitEntry(BaseModel):
    count: int
    index: str
    digest: str = Field(pattern="^[0-9a-f]+$")
    """Of the index."""
    probe: int
    """Of each array's first values. With the digest, it tells a resumed run that its samples are the same."""
    shards: list[Shard]

    @property
    def identity(self) -> str:
        return f"{self.digest}{self.probe}"


class Extraction(BaseModel):
    """What `extract` was given, so that the same command can add a split and another is refused."""

    encoders: dict[str, str]
    settings: dict[str, int | bool | None]
    splits: dict[str, str]


class Manifest(Document):
    splits: dict[str, SplitEntry] = {}
    modalities: dict[str, Modality] = {}
    classes: Classes = Classes()
    targets: list[str] = []
    """The names of the numbers to predict, in a dataset for regression."""
    media: MediaSettings = MediaSettings()
    extraction: Extraction | None = None
    unused_fields: list[str] = []
    """Members of the tars that are neither a modality nor a label."""
    extracted_from: str | None = None
    """Where the raw samples were, for a report's pictures."""
    notes: list[str] = []
    """What was wrong with the source, and can no longer be seen in the samples."""

    @classmethod
    def so_far(cls, folder: Location) -> Self:
        """An empty one where there is no dataset yet."""
        return cls.read(folder / MANIFEST) if stamp(folder / MANIFEST) else cls()

    def leave_out(self, reasons: list[str]) -> None:
        self.notes += [f"left out: {reason}" for reason in reasons]


def merge_modality(known: dict[str, Modality], name: str, found: Modality, origin: str) -> None:
    """Add `found` to `known`, refusing one that cannot share a batch with its namesake."""
    earlier = known.setdefault(name, found)
    if describe(earlier) == describe(found):
        return
    if earlier.width != found.width or {earlier.dtype, found.dtype} != {"float16", "float32"}:
        raise GatepoolError(f"{origin}: {name!r} is {describe(found)}, but elsewhere {describe(earlier)}")
    known[name] = earlier.model_copy(update={"dtype": "float32"})


def describe(modality: Modality) -> str:
    return f"{modality.dtype} features of width {modality.width}" if modality.kind == "features" else modality.kind
