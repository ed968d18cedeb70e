import json
import os
import resource
import shutil

import pytest

from gatepool_launch.cli import main
from tests.support import SMALL, arguments, command, image_bytes, write_tar

SETTINGS = arguments(SMALL)


def test_the_demo_learns_labels_that_need_picture_and_sound(tmp_path):
    done = command("demo", "--out", tmp_path / "demo", "--json")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["test"]["top1"] > 0.9
    assert all(each["labels"][0]["label"] in each["input"] for each in result["predictions"])
    assert "kernels: " in done.stderr
    assert "data wait" in done.stderr


def test_training_needs_no_compiler_and_prints_only_json(features, tmp_path):
    environment = os.environ | {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    environment |= {"TORCH_EXTENSIONS_DIR": str(tmp_path / "extensions")}
    done = command("train", "gated-moe", f"data={features}", "--json", f"out={tmp_path}", *SETTINGS, env=environment)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] == 6
    assert not (tmp_path / "extensions").exists()


def test_launch_trains_and_evaluates_on_two_ranks(features, tmp_path):
    def launched(*words):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        done = command("launch", "local", "--procs", 2, "--", *words, "--json", env=environment)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    run = tmp_path / "a run's $HOME"
    trained = launched("train", "gated-netvlad", f"data={features}", f"out={run}", *SETTINGS)
    assert launched("eval", run)["gap"] == trained["gap"]


def test_one_ranks_bad_input_is_one_line(tmp_path):
    samples = [{"__key__": f"k{n}", "jpg": image_bytes("red") if n else b"junk", "cls": n % 2} for n in range(12)]
    write_tar(tmp_path / "train.tar", samples)
    write_tar(tmp_path / "val.tar", samples[1:])
    words = ["train", "gated-netvlad", f"data={tmp_path}", f"out={tmp_path / 'run'}", *SETTINGS, "max_corrupt=0"]
    done = command("launch", "local", "--procs", 2, "--", *words, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert done.returncode == 1
    assert "sample 'k0': damaged picture" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_checkpoint_that_cannot_be_written_is_named_and_removed(features, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    done = command(
        "train", "gated-netvlad", f"data={features}", f"out={tmp_path}", "train.steps=2", preexec_fn=limit_file_size
    )
    assert "weights.safetensors: cannot be written" in done.stderr.splitlines()[-1]
    assert not any((tmp_path / "checkpoints").iterdir())


def test_results_are_shown_as_text(packed_clips, capfd):
    assert main(["inspect", str(packed_clips)]) == main(["recipes"]) == 0
    text = capfd.readouterr().out
    assert "train 18, val 9" in text
    assert "gated-netvlad-yt8m" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pack nothing.csv out", "nothing.csv: no such file"),
        ("pack labels.csv out --classes nothing.txt", "nothing.txt: No such file"),
        ("pack labels.csv out --fps 0", "fps"),
        ("inspect .", "holds no dataset"),
        ("train gated-netvlad out=out", "data is not set"),
        ("train gated-netvlad data=labels.csv out=out", "gatepool pack"),
        ("launch local -- train gated-netvlad data=d out=out train.lrr=1", "did you mean 'train.lr'"),
        ("launch local --procs 3 -- train gated-netvlad data=d out=out train.batch=32", "use 30, 33"),
        ("launch local --nodes 2 -- doctor", "need --master"),
        ("launch local --nodes 2 --master a:b --dry-run -- doctor", "HOST:PORT"),
        ("launch local --hostfile labels.csv -- doctor", "labels.csv, line 1"),
        ("launch local -- recipes", "launch local runs train"),
        ("launch slurm --nodes 5 --no-gpus -- train gated-netvlad data=d out=out", "use 15, 20"),
        ("launch slurm --no-gpus -- train gated-netvlad data=d out=out", "no such file or folder"),
        ("launch slurm --no-gpus --time soon -- doctor", "--time soon"),
        ("launch slurm --no-gpus --account a;b -- doctor", "cannot be Slurm's account"),
        ("launch kubernetes --name Big_Job -- doctor", "lower-case"),
        ("launch kubernetes --volume a:/data -- train gated-netvlad data=d out=out", "lost with the pods"),
        ("launch ray --address ray://head:10001 -- doctor", "HOST:PORT"),
        ("inspect ftp://127.0.0.1/data", "unknown kind of URL"),
        ("inspect https://me:secret@127.0.0.1/data", "netrc"),
        ("eval out", "out is not a run"),
        ("predict out a.mp4", "out is not a run"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(line, message, clips, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(shutil.copytree(clips.parent, tmp_path / "here"))
    assert main(line.split()) == 1
    out, error = capfd.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error
    assert not (tmp_path / "here" / "out").exists()


@pytest.mark.parametrize("name", ["demo", "pack", "inspect", "train", "eval", "predict", "recipes", "launch", "doctor"])
def test_help_has_an_example(name, capfd):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"example:\n  gatepool {name}" in capfd.readouterr().out
