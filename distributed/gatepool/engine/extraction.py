"""`gatepool extract`: a dataset in which frozen encoders' features take the place of raw modalities."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gatepool.config import InputConfig
from gatepool.config.loading import validated
from gatepool.config.stored import model_file
from gatepool.config.tree import ExtractConfig, uses_bf16
from gatepool.data.copying import stored_sample
from gatepool.data.corruption import CorruptSamples
from gatepool.data.dataset import Dataset, Split
from gatepool.data.index import CONTENT
from gatepool.data.manifest import MANIFEST, Extraction, Manifest
from gatepool.data.sources.item import Sample
from gatepool.data.staging import Staging, keep_receipt, read_receipt, staging
from gatepool.data.writing import add_split, index_name, labels_in, shard_spans, write_samples
from gatepool.engine.extracting_loader import ExtractingLoader
from gatepool.engine.runtime import repeatable
from gatepool.engine.saved import Saved
from gatepool.engine.trained import extractor_of
from gatepool.errors import DamagedError, GatepoolError, unknown
from gatepool.files import digest
from gatepool.models.pretrained.extractor import FrozenEncoder, fit_projection
from gatepool.models.pretrained.hub import with_pretrained
from gatepool.parallel import beat, gather_objects, join_ranks, local_device, on_first_rank, rank, watching, world_size
from gatepool.progress import progress_bar
from gatepool.schema import Extractor, Modality, Schema
from gatepool.storage import Location, locate, stamp

log = logging.getLogger(__name__)

_FITTED_SAMPLES, _FITTED_VECTORS = 32_768, 65_536
_STALL_SECONDS = 3600
_ROUGH_BYTES = {"pictures": 2**17, "sound": 3, "text": 2**16}
"""Of features for each unit of a modality's length. It only decides how many samples a shard gets."""


@dataclass(frozen=True)
class _Job:
    path: Location
    split: str
    span: range
    origin: Extraction
    """So that a receipt holds only for the same samples, encoders and settings."""
    extractors: list[int]


def extract(data: str | Path, out: str | Path, encoders: Mapping[str, str | Path], **settings: Any) -> Manifest:
    """Write `data` to `out` with these modalities encoded, or continue doing so. A launcher's ranks share the shards.

    extract("data", "features", {"video": "facebook/dinov2-small"}, pca=128)
    """
    config, dataset = validated(ExtractConfig, settings, ""), Dataset(data)
    work = _Extraction(dataset, locate(out).absolute(), config, _sources(dataset, encoders, config))
    join_ranks()
    with ExitStack() as stack, repeatable(), watching(_STALL_SECONDS if world_size() > 1 else None):
        return work.run(stack)


def _sources(dataset: Dataset, encoders: Mapping[str, str | Path], config: ExtractConfig) -> dict[str, Extractor]:
    if not encoders:
        raise GatepoolError("name a modality and its encoder, as in image=microsoft/resnet-50")
    manifest, sources = dataset.manifest, {}
    available = dataset.stored("train" if "train" in manifest.splits else next(iter(manifest.splits))).available()
    for name, encoder in encoders.items():
        if name not in manifest.modalities:
            raise unknown("modality or setting", name, [*manifest.modalities, *ExtractConfig.model_fields])
        modality = available.get(name, manifest.modalities[name])
        if modality.kind == "pictures" and modality.grid is None:
            modality = modality.model_copy(update={"grid": config.grid})
        if model_file(locate(encoder)):
            sources[name] = _extractor_in(Saved(encoder), name, modality, config)
        else:
            sources[name] = Extractor(source=with_pretrained(modality, str(encoder), config.size))
    return sources


def _extractor_in(saved: Saved, name: str, raw: Modality, config: ExtractConfig) -> Extractor:
    """With its size, grid and fit, so that the features are those that the model knows."""
    theirs = saved.run.data_schema.modalities.get(name)
    if not (theirs and theirs.extractor and theirs.raw_kind == raw.kind):
        raise GatepoolError(f"{saved.folder} was not trained on features extracted from {raw.kind} called {name!r}")
    if config.size or config.grid or config.pca or config.quantise:
        raise GatepoolError(f"{saved.folder} has its own size, grid, pca and quantise: leave those out")
    return theirs.extractor


@dataclass
class _Extraction:
    dataset: Dataset
    out: Location
    config: ExtractConfig
    sources: dict[str, Extractor]
    encoders: dict[str, FrozenEncoder] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.origin = Extraction(
            encoders={
                name: each.source.pretrained.name + f" {digest(each)}" * bool(each.checksum)
                for name, each in self.sources.items()
                if each.source.pretrained
            },
            settings=self.config.model_dump(exclude={"batch", "max_corrupt", "precision"}),
            splits={name: entry.identity for name, entry in self.dataset.manifest.splits.items()},
        )

    def run(self, stack: ExitStack) -> Manifest:
        manifest = on_first_rank(lambda: self._open(stack))
        if not (splits := [name for name in self.origin.splits if name not in manifest.splits]):
            log.info("%s has every split already", self.out)
            return manifest
        for name, source in self.sources.items():
            self._load(name, manifest.modalities[name].extractor if name in manifest.modalities else None, source)

        jobs = [job for name in splits for job in self._jobs(name)]
        finished = on_first_rank(lambda: self._begin(jobs, splits))
        own = [job for job in jobs if job.path not in finished][rank() :: world_size()]
        with progress_bar("extract", sum(len(job.span) for job in own), unit="sample", disable=rank() > 0) as bar:
            for job in own:
                self._write(job)
                bar.update(len(job.span))
        gather_objects(None)
        return on_first_rank(lambda: self._finish(manifest, jobs))

    def _open(self, stack: ExitStack) -> Manifest:
        self._stage: Staging = stack.enter_context(staging(self.out))
        if not stamp(self.out / MANIFEST):
            return Manifest()
        manifest = Manifest.read(self.out / MANIFEST)
        earlier = manifest.extraction
        if not earlier or earlier != self.origin.model_copy(
            update={"splits": {name: self.origin.splits.get(name) for name in earlier.splits}}
        ):
            raise GatepoolError(f"{self.out} holds other samples, encoders or settings: choose a new folder")
        return manifest

    def _load(self, name: str, earlier: Extractor | None, given: Extractor) -> None:
        encoder = self.encoders[name] = extractor_of(earlier or given, local_device())
        if earlier or not (self.config.pca or self.config.quantise):
            return
        subject = [name, self.origin, encoder.extractor.checksum]
        projection = on_first_rank(lambda: self._stage.note(subject))
        if projection is None:
            vectors = self._training_vectors(name)
            projection = on_first_rank(
                lambda: self._stage.note(subject, fit_projection(vectors, self.config.pca, self.config.quantise))
            )
        encoder.adopt(
            encoder.extractor.model_copy(update={"projection": projection, "quantised": self.config.quantise})
        )

    def _training_vectors(self, name: str) -> Tensor:
        if "train" not in self.dataset.manifest.splits:
            raise GatepoolError("pca and quantise are fitted on the split 'train', which this dataset lacks")
        whole = self.dataset.split("train")
        lengths = whole.index.locations(name).lengths
        if not len(whole := replace(whole, rows=whole.rows[lengths[whole.rows] > 0])):
            raise GatepoolError(f"no training sample has {name!r}, so pca and quantise cannot be fitted")
        source = self.sources[name].source
        # A picture alone gives one vector, and anything else gives many.
        is_single = source.kind == "pictures" and source.grid == 1 and lengths.max() == 1
        split = whole.subset(_FITTED_SAMPLES if is_single else _FITTED_SAMPLES // 8)
        each, found = math.ceil(_FITTED_VECTORS / len(split)), {}
        log.info("fitting %s on %d training samples", name, len(split))
        for row, features in self._features(replace(split, rows=split.rows[rank() :: world_size()]), [name], []):
            if name in features:
                found[row] = np.random.default_rng(row).permutation(features[name])[:each]
        found = {row: vectors for part in gather_objects(found) for row, vectors in part.items()}
        return torch.from_numpy(np.concatenate([found[row] for row in sorted(found)])).float()

    def _jobs(self, name: str) -> list[_Job]:
        split = self.dataset.stored(name)
        size = sum(shard.size for shard in split.manifest.splits[name].shards) + sum(
            _ROUGH_BYTES[each.source.kind] * int(split.index.locations(modality).lengths.sum())
            for modality, each in self.sources.items()
        )
        extractors = [encoder.extractor.checksum or 0 for encoder in self.encoders.values()]
        spans = shard_spans(self.out, name, len(split), size)
        return [_Job(path, name, span, self.origin, extractors) for path, span in spans.items()]

    def _begin(self, jobs: list[_Job], splits: list[str]) -> set[Location]:
        self._stage.worth_keeping = True
        finished = self._stage.begin(jobs, list(map(index_name, splits)))
        if finished:
            log.info("continuing, with %d of %d shards done", len(finished), len(jobs))
        return finished

    def _features(self, split: Split, names: list[str], faults: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
        manifest, device = split.manifest, local_device()
        schema = Schema(modalities={}, classes=manifest.classes, media=manifest.media, class_counts=[], samples=0)
        loader = ExtractingLoader(split, schema, InputConfig(), device, {name: self.encoders[name] for name in names})
        with closing(loader.whole(loader.partition(self.config.batch))) as reads:
            while True:
                with torch.autocast(device.type, torch.bfloat16, uses_bf16(self.config.precision, device.type)):
                    if (read := next(reads, None)) is None:
                        return
                beat("extracting")
                faults += read.faults
                inputs = read.batch.inputs if read.batch else {}
                arrays = {name: (x.values.numpy(force=True), x.lengths.tolist()) for name, x in inputs.items()}
                for place, row in enumerate(read.rows.tolist()):
                    yield row, {name: values[place, : n[place]] for name, (values, n) in arrays.items() if n[place]}

    def _write(self, job: _Job) -> None:
        split, faults, rows = self.dataset.stored(job.split), list[str](), []
        copied = [name for name in split.manifest.modalities if name not in self.sources]

        def samples() -> Iterator[Sample]:
            for row, features in self._features(replace(split, rows=np.array(job.span)), list(self.sources), faults):
                if not all(np.isfinite(array).all() for array in features.values()):
                    raise GatepoolError(f"{split.describe(row)}: its features are not finite in float16")
                try:
                    yield stored_sample(split, row, copied) | {f"{name}.npy": x for name, x in features.items()}
                    rows.append(row)
                except DamagedError as error:
                    faults.append(str(error))

        scan = write_samples(job.path, samples(), split.manifest.media)
        # The index has only a group's hash. With the same hashes, the same samples are held out for validation.
        groups = pa.array(split.index.groups[rows], pa.uint64())
        scan.table, scan.unreadable = scan.table.drop_columns("group").append_column("group", groups), faults
        if len(contents := split.index.contents):  # Equal samples' features may differ by rounding.
            scan.table = scan.table.drop_columns(CONTENT).append_column(CONTENT, pa.array(contents[rows], pa.uint64()))
        keep_receipt(job, scan)

    def _finish(self, manifest: Manifest, jobs: list[_Job]) -> Manifest:
        self._stage.confirm_lock()
        source = self.dataset.manifest
        for name in dict.fromkeys(job.split for job in jobs):
            scans, count = [read_receipt(job) for job in jobs if job.split == name], source.splits[name].count
            faults = [reason for scan in scans for reason in scan.unreadable]
            CorruptSamples(count, self.config.max_corrupt).add(faults, count)
            manifest.leave_out(faults)
            add_split(manifest, self.out, name, scans, {label: int(label) for label in labels_in(scans)})
        for name, modality in manifest.modalities.items():
            extractor = self.encoders[name].extractor if name in self.encoders else source.modalities[name].extractor
            manifest.modalities[name] = modality.model_copy(update={"extractor": extractor})
        manifest.classes, manifest.targets, manifest.media = source.classes, source.targets, source.media
        manifest.extraction, manifest.extracted_from = self.origin, str(self.dataset.folder.absolute())
        manifest.write(self.out / MANIFEST)
        return manifest
