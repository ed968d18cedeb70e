"""`gatepool pack`: a table, class folders or a public layout to a dataset."""

import logging
import os
import random
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import ValidationError

from gatepool import parallel
from gatepool.data.classes import assign_ids, numbered, read_class_file, usual_spellings
from gatepool.data.corruption import refuse_missing, refuse_unreadable
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.sources import yt8m
from gatepool.data.sources.columns import Columns
from gatepool.data.sources.item import FileItem, Item
from gatepool.data.sources.listing import Source, list_source
from gatepool.data.splits import split_name
from gatepool.data.staging import Staging, pack_shard, read_receipt, staging
from gatepool.data.writing import SHARD_BYTES, ShardJob, add_split, index_name, labels_in, plan_shards
from gatepool.errors import GatepoolError, some
from gatepool.parallel import (
    beat,
    deal_from_first_rank,
    gather_objects,
    local_world_size,
    on_first_rank,
    own_cores,
    watching,
    world_size,
)
from gatepool.schema import MediaSettings
from gatepool.storage import Location, locate
from gatepool.workers import in_parallel

log = logging.getLogger(__name__)

_WORTH_RESUMING = 1000
"""A pack of more items than this, or of more than a shard's bytes, keeps its finished shards after an error."""
_STALL_SECONDS = 6 * 3600  # One shard of long videos may take hours.

Plan = dict[str, list[ShardJob]]


def pack(
    source: Source,
    out: str | Location,
    *,
    split: str | None = None,
    labels: str | Sequence[str] = (),
    separator: str | None = None,
    targets: str | Sequence[str] = (),
    text: str | Sequence[str] = (),
    captions: str | Sequence[str] = (),
    media: str | Location | None = None,
    classes: str | Location | None = None,
    fps: float | None = None,
    short_side: int | None = None,
    video: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
) -> Manifest:
    """Write `source` into the dataset `out`, or add its splits to it. The ranks of a launcher share the shards."""
    # Absolute, so that a shard's receipt holds from any folder.
    folder = locate(out).absolute()
    labels, targets, text, captions = (
        [each] if isinstance(each, str) else list(each) for each in (labels, targets, text, captions)
    )
    columns = Columns(labels, separator, targets, text, captions)
    plan: Plan = {}
    left: list[ShardJob] = []
    stage: Staging

    def prepare() -> Manifest:
        nonlocal stage
        spool = Path(stack.enter_context(TemporaryDirectory(prefix="gatepool-")), "samples")
        splits = list_source(
            source,
            spool,
            None if split is None else split_name(split),
            columns,
            None if media is None else locate(media).absolute(),
        )
        files = [item for items in splits.values() for item in items if isinstance(item, FileItem)]
        if not skip_bad:
            refuse_missing(files)
        if spool.exists() and world_size() > local_world_size():
            raise GatepoolError("Parquet files and Python's samples are packed on one machine")
        stage = stack.enter_context(staging(folder))
        manifest = Manifest.so_far(folder)
        if taken := sorted(splits.keys() & manifest.splits.keys()):
            raise GatepoolError(f"{out} already has the split {taken[0]!r}: name another with --split")
        if manifest.splits and manifest.targets != targets:
            raise GatepoolError(f"{out} has {some(manifest.targets) or 'no targets'}, and its splits must agree")
        manifest.targets = list(targets)
        if repeated := [item.key for item in files if item.repeats]:
            manifest.notes.append(
                f"{len(repeated):,} files are listed more than once, and were packed once: {some(repeated)}"
            )
        _apply_media(manifest, folder, fps=fps, short_side=short_side, video=video)
        if classes is not None:
            _apply_class_file(manifest, folder, locate(classes))
        _number_labels(manifest, splits)
        for name, items in splits.items():
            if name == "train":  # The others keep their order, by which COCO's folds are defined.
                random.Random(0).shuffle(items)
            plan[name] = plan_shards(folder, name, items, manifest.media)
        left.extend(_begin(stage, plan, skip_bad))
        return manifest

    if "WORLD_SIZE" in os.environ:  # One process does without torch.
        parallel.join_ranks()
    with ExitStack() as stack, watching(_STALL_SECONDS if world_size() > 1 else None):
        manifest = on_first_rank(prepare)
        own, warily = deal_from_first_rank(left), partial(pack_shard, warily=True)
        for _ in in_parallel(pack_shard, own, "pack", workers or own_cores(), after_crash=warily):
            beat("packing")
        gather_objects(None)
        return on_first_rank(lambda: _finish(stage, manifest, folder, plan, skip_bad))


def _begin(stage: Staging, plan: Plan, skip_bad: bool) -> list[ShardJob]:
    """The shards that are still to be written. A file that could not be read gets another try."""
    jobs = [job for own in plan.values() for job in own]
    sizes = [item.size for job in jobs for item in job.items]
    stage.worth_keeping |= len(sizes) > _WORTH_RESUMING or sum(sizes) > SHARD_BYTES
    finished = stage.begin(jobs, list(map(index_name, plan)))
    left = [job for job in jobs if job.path not in finished or (not skip_bad and read_receipt(job).unreadable)]
    if len(left) < len(jobs):
        log.info("continuing, with %d of %d shards done", len(jobs) - len(left), len(jobs))
    return left


def _finish(stage: Staging, manifest: Manifest, out: Location, plan: Plan, skip_bad: bool) -> Manifest:
    scans = {name: list(map(read_receipt, jobs)) for name, jobs in plan.items()}
    unreadable = [reason for own in scans.values() for scan in own for reason in scan.unreadable]
    if not skip_bad:
        refuse_unreadable(unreadable)
    for reason in unreadable:
        log.warning("skipped %s", reason)

    stage.confirm_lock()
    for name, own in scans.items():
        if all(len(scan.unreadable) == len(job.items) for scan, job in zip(own, plan[name], strict=True)):
            raise GatepoolError(f"nothing in the split {name!r} could be read; for one: {own[0].unreadable[0]}")
        ids = {label: int(label) for label in labels_in(own)}
        if ids and isinstance(plan[name][0].items[0], yt8m.Record):
            manifest.classes = numbered(manifest.classes, max(ids.values()))
        add_split(manifest, out, name, own, ids)
    manifest.leave_out(unreadable)
    manifest.write(out / MANIFEST)
    return manifest


def _apply_media(manifest: Manifest, out: Location, **options: object) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    try:
        media = MediaSettings.model_validate(manifest.media.model_dump() | given)
    except ValidationError as error:
        first = error.errors()[0]
        raise GatepoolError(f"{first['loc'][0]} {first['input']}: {first['msg']}") from None
    if manifest.splits and media != manifest.media:
        raise GatepoolError(f"{out} was packed with {manifest.media}, and its splits must agree")
    manifest.media = media


def _apply_class_file(manifest: Manifest, out: Location, path: Location) -> None:
    listed, known = read_class_file(path), manifest.classes
    unnamed = known.numeric and not known.fixed and len(known.names) <= len(listed.names)
    if not unnamed and listed.names[: len(known.names)] != known.names:
        raise GatepoolError(f"{path} would renumber the classes that {out} already has")
    manifest.classes = listed.model_copy(update={"numeric": known.numeric})


def _number_labels(manifest: Manifest, splits: dict[str, list[Item]]) -> None:
    """Put class ids in place of the files' labels. Records hold ids already."""
    by_split = [[item for item in items if isinstance(item, FileItem) and item.labels] for items in splits.values()]
    for items in by_split:
        spellings = usual_spellings(manifest.classes, (str(label) for item in items for label in item.labels or []))
        if changed := [f"{label!r} as {usual!r}" for label, usual in spellings.items() if label != usual]:
            manifest.notes.append(f"labels that differ only in letter case are one class: took {some(changed)}")
        manifest.classes, ids = assign_ids(manifest.classes, set(spellings.values()))
        for item in items:
            item.labels = sorted({ids[spellings[str(label)]] for label in item.labels or []})
