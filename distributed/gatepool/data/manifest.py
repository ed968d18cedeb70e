from pydantic import BaseModel, Field

from gatepool.errors import GatepoolError
from gatepool.files import Document
from gatepool.schema import Classes, MediaSettings, Modality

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


class Manifest(Document):
    splits: dict[str, SplitEntry] = {}
    modalities: dict[str, Modality] = {}
    classes: Classes = Classes()
    targets: list[str] = []
    """The names of the numbers to predict, in a dataset for regression."""
    media: MediaSettings = MediaSettings()
    unused_fields: list[str] = []
    """Members of the tars that are neither a modality nor a label."""
    skipped: list[str] = []
    """Why each input that `--skip-bad` left out could not be read."""


def merge_modality(known: dict[str, Modality], name: str, found: Modality, origin: str) -> None:
    """Add `found` to `known`, refusing one that cannot share a batch with its namesake."""
    earlier = known.setdefault(name, found)
    if earlier == found:
        return
    if earlier.width != found.width or {earlier.dtype, found.dtype} != {"float16", "float32"}:
        raise GatepoolError(f"{origin}: {name!r} is {describe(found)}, but elsewhere {describe(earlier)}")
    known[name] = found.model_copy(update={"dtype": "float32"})


def describe(modality: Modality) -> str:
    return f"{modality.dtype} features of width {modality.width}" if modality.width else modality.kind
