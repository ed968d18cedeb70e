"""Anyone's WebDataset tars, used as they are. Their manifest and index are built on first use."""

import tarfile
import zlib
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from glob import glob, has_magic
from itertools import takewhile
from pathlib import Path

import platformdirs
from braceexpand import braceexpand

from gatepool.data.classes import assign_ids
from gatepool.data.manifest import MANIFEST, STAGING, Manifest
from gatepool.data.scan import scan_shard
from gatepool.data.splits import splits_of_shards
from gatepool.data.writing import add_split, labels_in, write_tar
from gatepool.errors import GatepoolError, some
from gatepool.files import digest
from gatepool.locks import locked
from gatepool.storage import Location, Stamp, is_web, local_copy, locate, names_in, remove, stamp, stamps, walk
from gatepool.workers import in_parallel

PIPE = "pipe:"
_COMPRESSED = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
TAR_ENDINGS = (".tar", *_COMPRESSED)
_WORTH_WORKERS_BYTES = 2**24


def cache_folder() -> Path:
    return platformdirs.user_cache_path("gatepool")


def index_tars(pattern: str) -> Location:
    """The folder of the manifest for a tar, a folder of them, a glob, a brace pattern or a `pipe:` command."""
    homes: list[Location] = [cache_folder() / "tars"]
    if pattern.startswith(PIPE):
        # What a command prints cannot be checked without running it, so the command is its identity.
        identity = sources = _expand(pattern)
        splits = splits_of_shards([Path(Path(each).name) for each in sources], Path())
    else:
        tars, root = _find_tars(pattern)
        sources, splits = list(map(str, tars)), splits_of_shards(list(tars), root)
        identity = [f"{path} {size} {version}" for path, (size, version) in tars.items()]
        if not any(map(_needs_copy, sources)):
            homes.insert(0, root / ".gatepool")
    name = digest([Manifest().format, identity, splits])

    if built := [home for home in homes if not is_web(home) and stamp(home / name / MANIFEST)]:
        return built[0] / name
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home := homes[0], wait=True))
        except OSError:  # The tars' own folder is read-only.
            stack.enter_context(locked(home := homes[-1], wait=True))
        if not stamp(home / name / MANIFEST):  # Another rank may have built it meanwhile.
            _build(home / name, dict(zip(sources, splits, strict=True)))
    return home / name


def _expand(pattern: str) -> list[str]:
    try:
        return list(dict.fromkeys(braceexpand(pattern, escape=False)))
    except ValueError:
        raise GatepoolError(f"{pattern}: the braces do not match") from None


def _find_tars(pattern: str) -> tuple[dict[Location, Stamp], Location]:
    given = locate(pattern).absolute()
    is_pattern = "{" in pattern or has_magic(pattern)
    if (isinstance(given, Path) and given.is_dir()) or (not is_pattern and names_in(given)):
        if STAGING in names_in(given):
            raise GatepoolError(f"{pattern} is an unfinished pack or extract: run that command again")
        if tars := {path: each for path, each in walk(given).items() if path.name.endswith(TAR_ENDINGS)}:
            return tars, given
        raise GatepoolError(f"{pattern} holds no dataset and no tars: make one with `gatepool pack`")

    is_literal = isinstance(given, Path) and given.exists()
    paths = [given] if is_literal else [match for part in _expand(pattern) for match in _glob(locate(part))]
    tars = stamps(paths)
    for path in paths:
        if path not in tars:
            raise GatepoolError(f"{path}: no such file or folder")
        if not path.name.endswith(TAR_ENDINGS):
            raise GatepoolError(f"{path} is not a dataset or a tar: make one with `gatepool pack`")
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*(path.parent.parts for path in paths), strict=False))
    return tars, _first_parts(paths[0], len(list(shared)))


def _first_parts(path: Location, count: int) -> Location:
    return path.parents[len(path.parts) - 1 - max(1, count)]


def _glob(pattern: Location) -> list[Location]:
    """The pattern itself if nothing matches."""
    if not has_magic(str(pattern)) or is_web(pattern) or (isinstance(pattern, Path) and pattern.exists()):
        return [pattern.absolute()]
    if isinstance(pattern, Path):
        return [Path(match).absolute() for match in sorted(glob(str(pattern)))] or [pattern]  # noqa: PTH207
    plain = len(list(takewhile(lambda part: not has_magic(part), pattern.parts)))
    below = walk(_first_parts(pattern, plain))
    alike = [path for path in below if len(path.parts) == len(pattern.parts)]
    return [path for path in alike if all(map(fnmatchcase, path.parts, pattern.parts))] or [pattern]


def _needs_copy(source: str) -> bool:
    return source.startswith(PIPE) or source.endswith(_COMPRESSED)


def _build(folder: Location, sources: dict[str, str]) -> None:
    manifest = Manifest()
    try:
        paths = [
            _copy(source, Path(str(folder), f"{number:06d}.tar")) if _needs_copy(source) else locate(source)
            for number, source in enumerate(sources)
        ]
        is_small = sum(each.size for each in stamps(paths).values()) < _WORTH_WORKERS_BYTES
        scans = list(in_parallel(partial(scan_shard, media=manifest.media), paths, "index", 1 if is_small else None))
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
        remove(folder)
        raise


def _copy(source: str, path: Path) -> Path:
    """Stream what cannot seek into a plain tar."""
    import webdataset
    from webdataset.tariterators import group_by_keys, tar_file_expander

    path.parent.mkdir(exist_ok=True)
    try:
        with ExitStack() as stack:
            if source.startswith(PIPE):
                stream = stack.enter_context(webdataset.gopen(source))
            else:
                stream = stack.enter_context(stack.enter_context(local_copy(locate(source))).open("rb"))
            write_tar(path, group_by_keys(tar_file_expander([{"url": source, "stream": stream}])))
    except (tarfile.TarError, OSError, EOFError, ValueError, zlib.error) as error:
        raise GatepoolError(f"{source}: cannot be read as a tar: {str(error).partition(' @ ')[0]}") from error
    return path
