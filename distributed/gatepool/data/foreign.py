"""Anyone's WebDataset tars, used as they are. Their manifest and index are built on first use."""

import glob
import hashlib
import os
import shutil
import tarfile
import zlib
from pathlib import Path

import platformdirs
from braceexpand import braceexpand

from gatepool.data.classes import assign_ids
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.scan import scan_shard
from gatepool.data.sources.folders import list_files
from gatepool.data.splits import splits_of_shards
from gatepool.data.writing import add_split, in_parallel, labels_in, write_tar
from gatepool.errors import GatepoolError, some
from gatepool.files import locked

PIPE = "pipe:"
_COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TAR_ENDINGS = (".tar", *_COMPRESSED)


def index_tars(pattern: str) -> Path:
    """The folder of the manifest for a tar, a folder of them, a glob, a brace pattern or a `pipe:` command."""
    if pattern.startswith(PIPE):
        commands = _expand(pattern)
        sources = dict(
            zip(commands, splits_of_shards([Path(Path(each).name) for each in commands], Path()), strict=True)
        )
        # What a command prints cannot be checked without running it, so the command is its identity.
        identity, home = list(sources), None
    else:
        paths, root = _find_tars(pattern)
        sources = dict(zip(map(str, paths), splits_of_shards(paths, root), strict=True))
        identity = [f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths]
        in_place = os.access(root, os.W_OK) and not any(map(_needs_copy, sources))
        home = root / ".gatepool" if in_place else None
    name = hashlib.sha256(repr([Manifest().format, identity, [*sources.values()]]).encode()).hexdigest()[:20]

    cache = platformdirs.user_cache_path("gatepool") / "tars"
    folder = (home or cache) / name
    if not (folder / MANIFEST).exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locked(folder.parent, wait=True):
            if not (folder / MANIFEST).exists():  # Another rank may have built it meanwhile.
                _build(folder, sources)
    return folder


def _expand(pattern: str) -> list[str]:
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:
        raise GatepoolError(f"{pattern}: the braces do not match") from None


def _find_tars(pattern: str) -> tuple[list[Path], Path]:
    if "://" in pattern:
        raise GatepoolError(f"{pattern}: URLs are not read; copy the shards, or use 'pipe:COMMAND'")
    given = Path(pattern).absolute()
    if given.is_dir():
        if paths := [path for path in list_files(given) if path.name.endswith(TAR_ENDINGS)]:
            return paths, given
        raise GatepoolError(f"{pattern} holds no dataset and no tars: make one with `gatepool pack`")
    paths = []
    for part in [pattern] if given.exists() else _expand(pattern):
        matches = [part] if Path(part).exists() else sorted(glob.glob(part))  # noqa: PTH207
        if not matches:
            raise GatepoolError(f"{part}: no such file or folder")
        paths += [Path(match).absolute() for match in matches]
    for path in paths:
        if not path.name.endswith(TAR_ENDINGS):
            raise GatepoolError(f"{path} is not a dataset or a tar: make one with `gatepool pack`")
    return list(dict.fromkeys(paths)), Path(os.path.commonpath([path.parent for path in paths]))


def _needs_copy(source: str) -> bool:
    return source.startswith(PIPE) or source.endswith(_COMPRESSED)


def _build(folder: Path, sources: dict[str, str]) -> None:
    manifest = Manifest()
    folder.mkdir(exist_ok=True)
    try:
        paths = [
            _copy(source, folder / f"{number:06d}.tar") if _needs_copy(source) else Path(source)
            for number, source in enumerate(sources)
        ]
        scans = in_parallel(scan_shard, [(1, (path, manifest.media)) for path in paths], "index")
        for split in sorted(set(sources.values()), key=lambda name: (name != "train", name)):
            own = [scan for scan, name in zip(scans, sources.values(), strict=True) if name == split]
            if labels_in(own) == {"-1"}:  # How test sets often say that their labels are withheld.
                for scan in own:
                    scan.drop_labels()
            try:
                manifest.classes, ids = assign_ids(manifest.classes, labels_in(own))
            except GatepoolError as error:
                raise GatepoolError(f"{some(scan.path for scan in own)}: {error}") from None
            add_split(manifest, folder, split, own, ids)
        manifest.write(folder / MANIFEST)
    except BaseException:
        shutil.rmtree(folder)
        raise


def _copy(source: str, path: Path) -> Path:
    """Stream what cannot seek into a plain tar."""
    import webdataset
    from webdataset.tariterators import group_by_keys, tar_file_expander

    try:
        with webdataset.gopen(source) if source.startswith(PIPE) else Path(source).open("rb") as stream:
            write_tar(path, group_by_keys(tar_file_expander([{"url": source, "stream": stream}])))
    except (tarfile.TarError, OSError, EOFError, ValueError, zlib.error) as error:
        raise GatepoolError(f"{source}: cannot be read as a tar: {str(error).partition(' @ ')[0]}") from error
    return path
