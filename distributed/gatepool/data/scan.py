"""Reads the headers of a WebDataset tar, anyone's, into the rows of an index."""

import json
import math
import re
import tarfile
import wave
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from gatepool.data.arrays import LABEL_NAMES, array_header, feature_modality
from gatepool.data.classes import check_not_flags, clean_label
from gatepool.data.index import FAULT, MODALITY_COLUMNS, SAMPLE_COLUMNS, TEXTS_COLUMN, Encoding
from gatepool.data.manifest import merge_modality
from gatepool.data.media.clip import Clip
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, reading
from gatepool.data.media.image import opened_image
from gatepool.data.media.limits import check_text
from gatepool.data.splits import group_hash
from gatepool.errors import DamagedError, GatepoolError
from gatepool.schema import CAPTION, SAMPLE_RATE, MediaSettings, Modality
from gatepool.storage import Location, local_copy

# WebDataset's rule: the key ends at the first dot of the file name.
_MEMBER = re.compile(r"(?P<key>(?:.*/)?[^./]+)\.(?P<field>[^/]+)")
_FRAME = re.compile(r"(?P<name>.*?)(?:(?:^|[._-])(?P<number>\d+))?")
# Other .txt members are left alone, since they may give the label away.
_TEXT = re.compile(rf"(?:(?:(?P<name>[^.]+)\.)?(?P<is_text>text)\.|{CAPTION}s?[._-]?)?(?:\d+\.)?txt")
_LABEL_FIELDS = ("labels.json", "cls")
_PROBE_BYTES = 256
_PICTURES, _SOUND = Modality(kind="pictures"), Modality(kind="sound")


@dataclass
class Scan:
    """What one tar holds."""

    path: Location
    table: pa.Table = None
    size: int = 0
    probe: int = 0
    """A checksum of each array's first values, since features of one shape all have the same size."""
    modalities: dict[str, Modality] = field(default_factory=dict)
    unused_fields: set[str] = field(default_factory=set)
    unreadable: list[str] = field(default_factory=list)
    """Why each item that should have been written to it is missing."""

    def drop_labels(self) -> None:
        unlabelled = pa.nulls(len(self.table), SAMPLE_COLUMNS["labels"])
        self.table = self.table.drop_columns("labels").append_column("labels", unlabelled)


@dataclass
class _Entry:
    """One modality of one sample."""

    modality: Modality
    length: int
    encoding: Encoding
    offsets: list[int]
    sizes: list[int]
    texts: list[str] = field(default_factory=list)


def scan_shard(path: Location, media: MediaSettings) -> Scan:
    with local_copy(path) as copy:
        return scan_tar(copy, path, media)


def scan_tar(copy: Path, path: Location, media: MediaSettings) -> Scan:
    """Scan a local `copy` of the shard at `path`."""
    scan, rows = Scan(path, size=copy.stat().st_size), []
    try:
        with tarfile.open(copy, "r:") as tar:
            for key, members in groupby(_members(tar), key=lambda member: member[0]):
                rows.append(_row_or_fault(scan, tar, unquote(key), [member[1:] for member in members], media))
            _check_end(tar)
    except tarfile.TarError as error:
        raise GatepoolError(f"{path}: not a whole tar file ({error})") from error
    columns = SAMPLE_COLUMNS | {
        f"{name}/{part}": kind for name in scan.modalities for part, kind in MODALITY_COLUMNS.items()
    }
    columns |= {f"{name}/texts": TEXTS_COLUMN for name, each in scan.modalities.items() if each.kind == "text"}
    if any(FAULT in row for row in rows if row):
        columns[FAULT] = pa.large_string()
    scan.table = pa.Table.from_pylist([row for row in rows if row], pa.schema(columns))
    return scan


def _members(tar: tarfile.TarFile) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    for info in tar:
        match = _MEMBER.fullmatch(info.name)
        if info.isfile() and match and not re.match(r"__[^/]*__(/|$)", info.name):
            yield match["key"], match["field"].lower(), info


def _check_end(tar: tarfile.TarFile) -> None:
    """`tarfile` takes a cut or damaged header for the end of the archive."""
    tar.fileobj.seek(tar.offset)
    if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"it is cut short or damaged at byte {tar.offset:,}")


def _row_or_fault(
    scan: Scan, tar: tarfile.TarFile, key: str, members: list[tuple[str, tarfile.TarInfo]], media: MediaSettings
) -> dict[str, Any] | None:
    try:
        return _row(scan, tar, key, members, media)
    except DamagedError as error:
        # Not unlabelled, so that training and evaluation meet it and count it.
        return {"key": key, "group": group_hash(key), "labels": [], FAULT: str(error)}


def _row(
    scan: Scan, tar: tarfile.TarFile, key: str, members: list[tuple[str, tarfile.TarInfo]], media: MediaSettings
) -> dict[str, Any] | None:
    origin = f"{scan.path}, sample {key!r}"
    row: dict[str, Any] = {"key": key, "group": group_hash(key)}
    entries: dict[str, _Entry] = {}
    frames: dict[str, list[tuple[int, tarfile.TarInfo]]] = {}
    if len({name for name, _ in members}) < len(members):
        raise GatepoolError(f"{scan.path.name}: two samples have the key {key!r}")
    for name, info in members:
        stem, _, suffix = name.rpartition(".")
        if f".{suffix}" in IMAGE_SUFFIXES and (frame := _FRAME.fullmatch(stem)):
            modality = frame["name"] or ("video" if frame["number"] else "image")
            frames.setdefault(modality, []).append((int(frame["number"] or 0), info))
            continue
        file = tar.extractfile(info)
        assert file is not None
        with reading(f"{origin}, {name}"):
            if name in _LABEL_FIELDS:
                row["labels"] = _labels(file.read().decode("utf-8-sig"), name)
            elif name == "group.txt":
                row["group"] = group_hash(file.read().decode())
            elif (text := _TEXT.fullmatch(name)) and text["name"] not in LABEL_NAMES:
                _add_text(entries, text["name"] or text["is_text"] or CAPTION, file, info)
            elif suffix == "npy" and stem not in LABEL_NAMES:
                entries[stem or "features"] = _array(file, info)
                scan.probe = zlib.crc32(file.read(_PROBE_BYTES), scan.probe)
            elif f".{suffix}" in VIDEO_SUFFIXES | AUDIO_SUFFIXES:
                # A sound file beside a video takes the place of the video's own sound.
                found = _container(file, info, stem, media)
                entries = entries | found if f".{suffix}" in AUDIO_SUFFIXES else found | entries
            else:
                scan.unused_fields.add(name)
    for name, numbered in frames.items():
        infos = [info for _, info in sorted(numbered, key=lambda frame: frame[0])]
        with reading(f"{origin}, {name}"):
            _check_picture(tar, infos[0])
        offsets, sizes = [info.offset_data for info in infos], [info.size for info in infos]
        entries[name] = _Entry(_PICTURES, len(infos), Encoding.IMAGE, offsets, sizes)

    if not entries:
        if "labels" in row and scan.modalities:
            raise GatepoolError(f"{origin} has labels and no data beside them: sort the tar by name")
        return None
    for name, entry in entries.items():
        name = name.replace(".", "_")
        merge_modality(scan.modalities, name, entry.modality, f"sample {key!r}")
        row |= {f"{name}/{part}": getattr(entry, part) for part in (*MODALITY_COLUMNS, "texts")}
    return row


def _check_picture(tar: tarfile.TarFile, info: tarfile.TarInfo) -> None:
    """Only its size. Whether it is damaged is for the decoder that trains on it to say."""
    if file := tar.extractfile(info):
        with suppress(OSError):
            opened_image(file)


def _labels(text: str, name: str) -> list[str]:
    value = [text] if name == "cls" else json.loads(text)
    labels = value if isinstance(value, list) else [value]
    if not all(type(label) in (int, str) for label in labels):
        raise ValueError("labels are a list of class numbers or names")
    distinct = list(dict.fromkeys(clean_label(str(label)) for label in labels))
    check_not_flags(labels)
    return distinct


def _add_text(entries: dict[str, _Entry], name: str, file: IO[bytes], info: tarfile.TarInfo) -> None:
    check_text(info.size)
    if text := file.read().decode("utf-8-sig").strip():
        entry = entries.setdefault(name, _Entry(Modality(kind="text"), 0, Encoding.TEXT, [], []))
        entry.length += 1
        entry.texts.append(text)


def _array(file: IO[bytes], info: tarfile.TarInfo) -> _Entry:
    shape, fortran_order, dtype = array_header(file)
    modality = feature_modality(shape, dtype)
    header, size = file.tell(), math.prod(shape) * dtype.itemsize
    if header + size > info.size:
        raise ValueError("the array is cut short")
    length = math.prod(shape[:-1])
    if fortran_order or dtype != modality.dtype:
        return _Entry(modality, length, Encoding.NPY, [info.offset_data], [info.size])
    return _Entry(modality, length, Encoding[dtype.name.upper()], [info.offset_data + header], [size])


def _container(file: IO[bytes], info: tarfile.TarInfo, stem: str, media: MediaSettings) -> dict[str, _Entry]:
    with suppress(wave.Error, EOFError), wave.open(file) as sound:
        if sound.getparams()[:3] == (1, 2, SAMPLE_RATE):
            length = min(sound.getnframes(), (info.size - file.tell()) // 2)
            start = info.offset_data + file.tell()
            return {stem or "audio": _Entry(_SOUND, length, Encoding.PCM, [start], [2 * length])}
    clip, extent = Clip(file, media), (Encoding.CONTAINER, [info.offset_data], [info.size])
    entries = {}
    if clip.frame_count:
        entries[stem or "video"] = _Entry(_PICTURES, clip.frame_count, *extent)
    if clip.sound_length:
        beside = f"{stem}_audio" if clip.frame_count and stem not in ("", "video") else "audio"
        name = beside if clip.frame_count else stem or "audio"
        entries[name] = _Entry(_SOUND, clip.sound_length, *extent)
    return entries
