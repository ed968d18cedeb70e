"""An unfinished `pack` or `extract`. A finished shard leaves a receipt, so that nobody need read it again."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

import pyarrow as pa
from pydantic import TypeAdapter

from gatepool.data.manifest import MANIFEST, STAGING, Manifest
from gatepool.data.scan import Scan
from gatepool.data.writing import ShardJob, write_shard
from gatepool.errors import GatepoolError
from gatepool.files import digest, read_text, write_text
from gatepool.locks import LOCK, Confirm, locked
from gatepool.schema import Modality
from gatepool.storage import Location, names_in, read_bytes, remove, replacing, stamp

_PLANNED, _NOTE = "planned.json", ".note"
_FACTS = TypeAdapter(tuple[int, int, dict[str, Modality], set[str], list[str]])


class Job(Protocol):
    """Its `repr` names all that goes into the shard, down to each file's size and time."""

    @property
    def path(self) -> Location: ...


def pack_shard(job: ShardJob, *, warily: bool = False) -> None:
    keep_receipt(job, write_shard(job, warily=warily))


def keep_receipt(job: Job, scan: Scan) -> None:
    facts = _FACTS.dump_python(
        (scan.size, scan.probe, scan.modalities, scan.unused_fields, scan.unreadable), mode="json"
    )
    table = scan.table.replace_schema_metadata({"facts": json.dumps(facts)})
    with replacing(_receipt(job)) as temporary, pa.ipc.new_file(str(temporary), table.schema) as writer:
        writer.write_table(table)


def read_receipt(job: Job) -> Scan:
    table = pa.ipc.open_file(read_bytes(_receipt(job))).read_all()
    facts = _FACTS.validate_python(json.loads(table.schema.metadata[b"facts"]))
    return Scan(job.path, table.replace_schema_metadata(), *facts)


def _receipt(job: Job) -> Location:
    return job.path.parent / STAGING / f"{job.path.name}.{digest(job)}"


class Staging:
    def __init__(self, out: Location, confirm_lock: Confirm) -> None:
        self._out, self._folder, self.confirm_lock = out, out / STAGING, confirm_lock
        self.worth_keeping = bool(names_in(self._folder))
        """Whether finished shards outlast an error."""

    def begin(self, jobs: Sequence[Job], others: list[str]) -> set[Location]:
        """Drop what an earlier try left and this one cannot use. Returns the shards that are finished."""
        names = [job.path.name for job in jobs] + others
        receipts = {_receipt(job).name: job.path for job in jobs}
        present = set(names_in(self._out))
        finished = set()
        for name in set(names_in(self._folder)) - {_PLANNED}:
            if name in receipts and receipts[name].name in present:
                finished.add(receipts[name])
            elif not name.endswith(_NOTE):
                remove(self._folder / name)
        self._remove_planned(keep=set(names))
        write_text(self._folder / _PLANNED, json.dumps(names))
        return finished

    def note(self, subject: object, text: str | None = None) -> str | None:
        """What an earlier try worked out about `subject`. With `text`, that is noted first."""
        path = self._folder / f"{digest(subject)}{_NOTE}"
        if text is not None:
            write_text(path, text)
        return read_text(path) if stamp(path) else None

    def clear(self) -> None:
        """Remove all that the manifest does not name."""
        self.confirm_lock()
        self._remove_planned(keep=set())
        remove(self._folder)

    def _remove_planned(self, keep: set[str]) -> None:
        if not stamp(self._folder / _PLANNED):
            return
        splits = Manifest.so_far(self._out).splits.values()
        keep = keep | {name for split in splits for name in (split.index, *(shard.path for shard in split.shards))}
        planned = set(json.loads(read_text(self._folder / _PLANNED)))
        for name in names_in(self._out):
            # A kill leaves `.NAME.RANDOM` behind.
            if name in planned - keep or name[1:].rpartition(".")[0] in planned:
                remove(self._out / name)


@contextmanager
def staging(out: Location) -> Iterator[Staging]:
    if stamp(out):
        raise GatepoolError(f"{out} is a file; a dataset is a folder")
    present = set(names_in(out)) - {LOCK}
    if present and not present & {MANIFEST, STAGING}:
        raise GatepoolError(f"{out} is neither empty nor a dataset: choose a new folder")
    created = [folder for folder in (out, *out.parents) if not folder.exists()] if isinstance(out, Path) else []
    with locked(out) as confirm_lock:
        stage = Staging(out, confirm_lock)
        try:
            yield stage
        except (GatepoolError, OSError):
            if not stage.worth_keeping:
                with suppress(GatepoolError, OSError):
                    stage.clear()
                    for folder in created:
                        (folder / LOCK).unlink(missing_ok=True)
                        folder.rmdir()
            raise
        stage.clear()
