"""Each command's arguments."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import gatepool
from gatepool.config.tree import ExtractConfig
from gatepool_launch import actions, display
from gatepool_launch.launchers.command import add_launchers
from gatepool_launch.options import Options, Parser, Result, add_command, add_parser, positive


def parse(arguments: Sequence[str]) -> Options:
    parser = Parser(prog="gatepool", description="Distributed training for multimodal and video models.")
    parser.add_argument("--version", action="version", version=gatepool.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, example: str, run: Callable[[Options], Result], show: Callable[[Result], str]
    ) -> Callable[..., argparse.Action]:
        return add_command(commands, name, summary, example, run, show).add_argument

    add = command(
        "demo",
        "make a small video set, then pack, train, evaluate and predict",
        "",
        partial(actions.demo, parse),
        display.demo,
    )
    add("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")

    example = "labels.csv data --labels tags --separator ';'"
    add = command(
        "pack", "turn a table, class folders or TFRecords into shards", example, actions.pack, display.dataset
    )
    add(
        "source",
        metavar="SOURCE",
        help="a CSV, TSV or workbook with a path column, Parquet, class folders, TFRecords or a public layout",
    )
    add("out", metavar="OUT", help="the dataset to make or add to")
    add("--split", metavar="NAME", help="the split of a source that names none (default: train)")
    add("--labels", action="append", default=[], metavar="COLUMN", help="default: label; may be repeated")
    add("--separator", metavar="TEXT", help="what stands between the labels in a cell")
    add("--targets", action="append", default=[], metavar="COLUMN", help="numbers to predict, in place of labels")
    add("--text", action="append", default=[], metavar="COLUMN", help="text that is an input (default: text)")
    add("--captions", action="append", default=[], metavar="COLUMN", help="default: caption; may be repeated")
    add("--media", metavar="PATH", help="where a public layout's files or bottom-up TSVs are (default: beside it)")
    add("--classes", metavar="FILE", help="fixes the class ids: a name on each line, or id,name rows")
    add("--fps", type=float, help="frames stored for each second of video (default: 4)")
    add("--short-side", type=positive, metavar="PIXELS", help="larger pictures shrink to this (default: 256)")
    add("--video", choices=["frames", "h264", "keep"], help="store JPEG frames (default), re-encode, or keep the file")
    add("--skip-bad", action="store_true", help="leave out and list what cannot be decoded")
    add("--workers", type=positive, metavar="N", help="processes (default: one a core)")

    add = command(
        "inspect", "show a dataset's counts, modalities and problems", "data", actions.inspect, display.dataset
    )
    add("data", metavar="DATA", help="a packed dataset, or any WebDataset tars")

    example = "data features video=facebook/dinov2-small audio=openai/whisper-tiny pca=256"
    add = command(
        "extract", "run frozen encoders once, and store their features", example, actions.extract, display.dataset
    )
    add("data", metavar="DATA")
    add("out", metavar="OUT", help="the dataset to make or continue")
    add(
        "settings",
        nargs="*",
        metavar="MODALITY=ENCODER",
        help=f"and KEY=VALUE for {', '.join(ExtractConfig.model_fields)}",
    )

    example = "gated-netvlad data=data out=run train.epochs=10"
    add = command("train", "train a model, or continue its run", example, actions.train, display.table)
    add("recipe", metavar="RECIPE", help="a name from `gatepool recipes`, a YAML file, or a run or export to fine-tune")
    add("settings", nargs="*", metavar="KEY=VALUE", help="data= and out= are required")

    add = command("eval", "score a run's best checkpoint", "run --split test --json", actions.evaluate, display.table)
    add("folder", metavar="RUN")
    _add_scoring_options(add)
    _add_sample_options(add)
    add("--batch", type=positive, metavar="N", help="samples at once; it does not change the scores")

    add = command(
        "predict",
        "label, caption, embed or search raw files or shards",
        "run clip.mp4 clips/",
        actions.predict,
        display.predictions,
    )
    add("folder", metavar="RUN")
    _add_scoring_options(add)
    add("inputs", nargs="+", metavar="INPUT", help="media files, arrays, TFRecords, tars, tables, or folders")
    add("--out", metavar="FILE", help="write a .csv or .parquet file; the same command continues after a kill")
    add("--skip-bad", action="store_true", help="give an input that cannot be read an error in place of a prediction")
    add("--top", type=positive, default=5, metavar="N", help="labels or matches for each (default: 5)")
    add("--temperature", type=float, metavar="T", help="sample each caption, in place of the beam search")
    add("--draw", metavar="DIR", help="draw where a captioner looked for each word")
    add("--query", action="append", default=[], metavar="TEXT|FILE", help="find its best matches among the inputs")

    add = command(
        "export", "write a run's best model as a folder to ship", "run model --onnx", actions.export, display.exported
    )
    add("folder", metavar="RUN")
    add("target", metavar="OUT", help="a new folder")
    add("--onnx", action="store_true", help="add a graph from features to scores, checked in onnxruntime")

    example = "gated-netvlad data=data out=search --trials 32 train.lr='loguniform(1e-4,1e-2)'"
    add = command("tune", "search for better settings, or continue a search", example, actions.tune, display.search)
    add("recipe", metavar="RECIPE", help="a name from `gatepool recipes`, a YAML file, or a run or export to fine-tune")
    add("settings", nargs="*", metavar="KEY=VALUE", help="a value may be a range or a choice; by default, the recipe's")
    add("--trials", type=positive, metavar="N", help="default: 16, or as many as --hours allows")
    add("--hours", type=float, help="stop after this long, counted over every sitting")
    add("--address", metavar="HOST:PORT", help="a Ray cluster's head, or 'auto' (default: start Ray here)")

    add = command(
        "report", "show a run or a search as one HTML page", "run --split test", actions.report, display.table
    )
    add("folder", metavar="FOLDER", help="a search or a run")
    add("--out", metavar="FILE", help="default: report.html in that folder")
    _add_sample_options(add)

    example = "train gated-netvlad data=data train.batch=64"
    add = command("bench", "measure throughput on this machine", example, actions.bench, display.benchmark)
    add("part", choices=["kernels", "data", "step", "train"])
    add("settings", nargs="*", metavar="[RECIPE] KEY=VALUE", help="default: gated-netvlad-yt8m on synthetic data")

    command("recipes", "list the built-in recipes", "--json", actions.recipes, display.recipes)

    add = command(
        "doctor",
        "check GPUs, libraries and storage, and say how to mend them",
        "/scratch",
        actions.doctor,
        display.doctor,
    )
    add("folders", nargs="*", metavar="FOLDER", help="where runs will go, or a bucket's URL (default: this folder)")

    example = "local --procs 2 -- train gated-netvlad data=data out=run"
    add_launchers(add_parser(commands, "launch", "run a command on many processes or nodes", example), parse)

    options, extra = parser.parse_known_args(arguments)
    # argparse takes no more positionals once it has met an option, as in `train R a=b --json c=d`.
    if extra and hasattr(options, "settings") and not any(word.startswith("-") for word in extra):
        options.settings += extra
    elif extra:
        parser.error(f"unrecognised arguments: {' '.join(extra)}")
    return options


def _add_sample_options(add: Callable[..., argparse.Action]) -> None:
    add("--split", metavar="NAME", help="default: val, or the only split of --data")
    add("--data", metavar="DATA", help="default: the data that the run was trained on")
    add("--subset", type=positive, metavar="N", help="score only so many samples, the same each time")


def _add_scoring_options(add: Callable[..., argparse.Action]) -> None:
    add("--with", dest="others", action="append", default=[], metavar="RUN", help="average with it; may be repeated")
    add("--kaggle", metavar="FILE", help="write each sample's 20 best classes as YouTube-8M's challenge took them")
    add("--coco", metavar="FILE", help="write each sample's caption in COCO's JSON")
    add("--beam", type=positive, metavar="N", help="a captioner's beam; 1 is greedy (default: the run's)")
