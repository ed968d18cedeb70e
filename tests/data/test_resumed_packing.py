import subprocess
import sys

import numpy as np
import pytest

import gatepool
from gatepool import GatepoolError
from tests.crashing import Crashing
from tests.hosts import until
from tests.support import command


@pytest.fixture
def table(tmp_path):
    for number in range(1100):
        np.save(tmp_path / f"{number}.npy", np.full((2, 3), number, "f4"))
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"{n}.npy,{n % 3}\n" for n in range(1100)))
    return tmp_path / "t.csv"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("*.tar")}


def test_a_killed_pack_is_finished_by_two_ranks(table, tmp_path):
    gatepool.pack(table, tmp_path / "whole", workers=1)
    out = tmp_path / "out"
    with subprocess.Popen([sys.executable, "-m", "gatepool_launch", "pack", table, out, "--workers=1"]) as process:
        until(lambda: len(list(out.glob(".packing/train-*"))) >= 5)
        process.kill()
    finished = {name: time for name, time in times(out).items() if any(out.glob(f".packing/{name}.*"))}
    with pytest.raises(GatepoolError, match="an unfinished pack"):
        gatepool.inspect(out)

    done = command("launch", "local", "--procs", 2, "--", "pack", table, out)
    assert f"with {len(finished)} of 62 shards done" in done.stderr
    assert finished.items() <= times(out).items()
    assert contents(out) == contents(tmp_path / "whole")


def test_every_bad_file_is_listed_and_only_its_shard_is_written_again(table, tmp_path, caplog):
    for name in ("5.npy", "700.npy"):
        (tmp_path / name).write_bytes(b"junk")
    with pytest.raises(GatepoolError, match="like 1 more above; --skip-bad") as error:
        gatepool.pack(table, out := tmp_path / "out", workers=1)
    assert all(f"/{name}: cannot be read" in caplog.text + str(error.value) for name in ("5.npy", "700.npy"))

    before = times(out)
    np.save(tmp_path / "5.npy", np.ones((2, 3), "f4"))
    manifest = gatepool.pack(table, out, skip_bad=True, workers=1)
    assert len(times(out).items() - before.items()) == 1
    assert (manifest.splits["train"].count, len(manifest.notes)) == (1099, 1)


def test_a_file_that_crashes_its_worker_is_named(table, tmp_path, monkeypatch):
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:21]))
    monkeypatch.setattr("gatepool.data.sources.table.FileItem", Crashing)
    manifest = gatepool.pack(table, tmp_path / "out", skip_bad=True, workers=2)
    assert manifest.splits["train"].count == 19
    assert manifest.notes == [f"left out: {tmp_path / '7.npy'} crashes the decoder, or runs it out of memory"]


def test_another_source_leaves_nothing_of_an_unfinished_pack(table, tmp_path):
    (tmp_path / "5.npy").write_bytes(b"junk")
    with pytest.raises(GatepoolError):
        gatepool.pack(table, tmp_path / "out", workers=1)
    table.write_text("path,label\n1.npy,a\n2.npy,b\n")
    for name in ("out", "clean"):
        gatepool.pack(table, tmp_path / name)
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")
