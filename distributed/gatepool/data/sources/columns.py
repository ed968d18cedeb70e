from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gatepool.data.sources.item import check_modality_name
from gatepool.errors import GatepoolError
from gatepool.schema import CAPTION


@dataclass(frozen=True)
class Columns:
    """What `pack` was told of a table's columns."""

    labels: Sequence[str] = ()
    separator: str | None = None
    targets: Sequence[str] = ()
    text: Sequence[str] = ()
    captions: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.targets and (self.labels or self.separator is not None):
            raise GatepoolError("a dataset has classes or numeric --targets, not both")
        if both := set(map(str.lower, self.text)) & set(map(str.lower, [*self.labels, *self.targets])):
            raise GatepoolError(f"the column {min(both)!r} cannot be both an input and what is predicted")

    def __bool__(self) -> bool:
        return any([self.labels, self.separator is not None, self.targets, self.text, self.captions])

    def texts_among(self, header: Collection[str]) -> dict[str, list[str]]:
        """The columns of each text modality. Those called `text` and `caption` need not be named."""
        taken = {name.lower() for name in [*self.labels, *self.targets, *self.text, *self.captions]}
        free = [name for name in header if name.lower() not in taken]
        inputs = self.text or [name for name in free if name.lower() == "text"]
        found = {"_".join(name.lower().split()): [name.strip()] for name in inputs}
        found = {"text" if name in (CAPTION, f"{CAPTION}s") else name: own for name, own in found.items()}
        for name in found:
            check_modality_name(name)
        captions = self.captions or [name for name in free if name.lower() in (CAPTION, f"{CAPTION}s")]
        return found | ({CAPTION: [name.strip() for name in captions]} if captions else {})
