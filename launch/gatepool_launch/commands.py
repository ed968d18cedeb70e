"""Each command's arguments, and the call that it makes."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import gatepool
import gatepool_launch
from gatepool.config import load_config, parse_overrides, recipes
from gatepool.config.loading import validated
from gatepool.config.tree import ExtractConfig
from gatepool_launch import display
from gatepool_launch.launchers.command import add_launchers
from gatepool_launch.options import Options, Parser, Result, add_command, add_parser, positive, search_config


def parse(arguments: Sequence[str]) -> Options:
    parser = Parser(prog="gatepool", description="Distributed training for multimodal and video models.")
    parser.add_argument("--version", action="version", version=gatepool.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, example: str, run: Callable[[Options], Result], show: Callable[[Result], str]
    ) -> Callable[..., argparse.Action]:
        return add_command(commands, name, summary, example, run, show).add_argument

    add = command("demo", "make a small video set, then pack, train, evaluate and predict", "", _demo, display.demo)
    add("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")

    example = "labels.csv data --labels tags --separator ';'"
    add = command("pack", "turn a table, class folders or TFRecords into shards", example, _pack, display.dataset)
    add(
        "source",
        metavar="SOURCE",
        help="a CSV or TSV with a path column, Parquet, class folders, TFRecords or a public layout",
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

    add = command("inspect", "show a dataset's counts, modalities and problems", "data", _inspect, display.dataset)
    add("data", metavar="DATA", help="a packed dataset, or any WebDataset tars")

    example = "data features video=facebook/dinov2-small audio=openai/whisper-tiny pca=256"
    add = command("extract", "run frozen encoders once, and store their features", example, _extract, display.dataset)
    add("data", metavar="DATA")
    add("out", metavar="OUT", help="the dataset to make or continue")
    add(
        "settings",
        nargs="*",
        metavar="MODALITY=ENCODER",
        help=f"and KEY=VALUE for {', '.join(ExtractConfig.model_fields)}",
    )

    example = "gated-netvlad data=data out=run train.epochs=10"
    add = command("train", "train a model, or continue its run", example, _train, display.table)
    add("recipe", metavar="RECIPE", help="a name from `gatepool recipes`, or a YAML file")
    add("settings", nargs="*", metavar="KEY=VALUE", help="data= and out= are required")

    add = command("eval", "score a run's best checkpoint", "run --split test --json", _evaluate, display.table)
    add("folder", metavar="RUN")
    _add_scoring_options(add)
    add("--split", metavar="NAME", help="default: val, or the only split of --data")
    add("--data", metavar="DATA", help="default: the data that the run was trained on")
    add("--subset", type=positive, metavar="N", help="score only so many samples, the same each time")
    add("--batch", type=positive, metavar="N", help="samples at once; it does not change the scores")

    add = command(
        "predict",
        "label, caption, embed or search raw files or shards",
        "run clip.mp4 clips/",
        _predict,
        display.predictions,
    )
    add("folder", metavar="RUN")
    _add_scoring_options(add)
    add("inputs", nargs="+", metavar="INPUT", help="media files, arrays, TFRecords, tars, or folders of them")
    add("--top", type=positive, default=5, metavar="N", help="labels or matches for each (default: 5)")
    add("--temperature", type=float, metavar="T", help="sample each caption, in place of the beam search")
    add("--draw", metavar="DIR", help="draw where a captioner looked for each word")
    add("--query", action="append", default=[], metavar="TEXT|FILE", help="find its best matches among the inputs")

    example = "gated-netvlad data=data out=search --trials 32 train.lr='loguniform(1e-4,1e-2)'"
    add = command("tune", "search for better settings, or continue a search", example, _tune, display.search)
    add("recipe", metavar="RECIPE", help="a name from `gatepool recipes`, or a YAML file")
    add("settings", nargs="*", metavar="KEY=VALUE", help="a value may be a range or a choice; by default, the recipe's")
    add("--trials", type=positive, metavar="N", help="default: 16, or as many as --hours allows")
    add("--hours", type=float, help="stop after this long, counted over every sitting")
    add("--address", metavar="HOST:PORT", help="a Ray cluster's head, or 'auto' (default: start Ray here)")

    add = command("report", "draw a search or a run as one HTML page", "search", _report, display.table)
    add("folder", metavar="FOLDER", help="a search or a run")
    add("--out", metavar="FILE", help="default: report.html in that folder")

    example = "train gated-netvlad data=data train.batch=64"
    add = command("bench", "measure throughput on this machine", example, _bench, display.benchmark)
    add("part", choices=["kernels", "data", "step", "train"])
    add("settings", nargs="*", metavar="[RECIPE] KEY=VALUE", help="default: gated-netvlad-yt8m on synthetic data")

    command("recipes", "list the built-in recipes", "--json", _recipes, display.recipes)

    add = command(
        "doctor", "check GPUs, libraries and storage, and say how to mend them", "/scratch", _doctor, display.doctor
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


def _add_scoring_options(add: Callable[..., argparse.Action]) -> None:
    add("--with", dest="others", action="append", default=[], metavar="RUN", help="average with it; may be repeated")
    add("--kaggle", metavar="FILE", help="write each sample's 20 best classes as YouTube-8M's challenge took them")
    add("--coco", metavar="FILE", help="write each sample's caption in COCO's JSON")
    add("--beam", type=positive, metavar="N", help="a captioner's beam; 1 is greedy (default: the run's)")


def _demo(options: Options) -> Result:
    from gatepool_launch.demo import run_demo

    return run_demo(options.out, lambda arguments: (step := parse(arguments)).run(step))


def _pack(options: Options) -> Result:
    names: tuple[str, ...] = ("split", "labels", "separator", "targets", "text", "captions", "media", "classes")
    names += ("fps", "short_side", "video", "skip_bad", "workers")
    gatepool.pack(options.source, options.out, **{name: getattr(options, name) for name in names})
    return gatepool.inspect(options.out)


def _extract(options: Options) -> Result:
    given = parse_overrides(options.settings)
    settings = {key: given.pop(key) for key in ExtractConfig.model_fields if key in given}
    validated(ExtractConfig, settings, "")  # Before the slow imports.
    gatepool.extract(options.data, options.out, given, **settings)
    return gatepool.inspect(options.out)


def _inspect(options: Options) -> Result:
    return gatepool.inspect(options.data)


def _train(options: Options) -> Result:
    config = load_config(options.recipe, parse_overrides(options.settings))
    return gatepool.train(config)


def _tune(options: Options) -> Result:
    config = search_config(options)  # Before the slow imports.
    from gatepool_launch.tuning.search import run_search

    return run_search(config, options.address)


def _report(options: Options) -> Result:
    return gatepool_launch.report(options.folder, options.out)


def _evaluate(options: Options) -> Result:
    return gatepool.evaluate(
        [options.folder, *options.others],
        split=options.split,
        data=options.data,
        batch=options.batch,
        subset=options.subset,
        kaggle=options.kaggle,
        coco=options.coco,
        beam=options.beam,
    )


def _predict(options: Options) -> Result:
    runs = [options.folder, *options.others]
    if options.query and (options.kaggle or options.coco or options.draw):
        raise gatepool.GatepoolError("--query finds matches, which --kaggle, --coco and --draw do not take")
    if options.query:
        return {"predictions": gatepool.search(runs, options.inputs, options.query, top=options.top)}
    chosen = {name: getattr(options, name) for name in ("top", "kaggle", "coco", "draw", "beam", "temperature")}
    return {"predictions": gatepool.predict(runs, options.inputs, **chosen)}


def _bench(options: Options) -> Result:
    words = options.settings
    recipe = words.pop(0) if words and "=" not in words[0] else "gated-netvlad-yt8m"
    return gatepool.benchmark(options.part, recipe, parse_overrides(words))


def _recipes(options: Options) -> Result:
    return {"recipes": list(recipes()), "summaries": recipes()}


def _doctor(options: Options) -> Result:
    return gatepool.diagnose(options.folders)
