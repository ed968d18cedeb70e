"""Each command's arguments, and the call that it makes."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import gatepool
from gatepool.config import load_config, parse_overrides, recipes
from gatepool_launch import display

Options = argparse.Namespace
Result = dict[str, Any]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def parse(arguments: Sequence[str]) -> Options:
    parser = _Parser(prog="gatepool", description="Distributed training for multimodal and video models.")
    parser.add_argument("--version", action="version", version=gatepool.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, example: str, run: Callable[[Options], Result], show: Callable[[Result], str]
    ) -> Callable[..., argparse.Action]:
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"example:\n  gatepool {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        sub.set_defaults(run=run, show=show, launches=run is _launch)
        return sub.add_argument

    add = command("demo", "make a small video set, then pack, train, evaluate and predict", "", _demo, display.demo)
    add("--out", type=Path, default=Path("demo"), metavar="DIR", help="default: demo")

    example = "labels.csv data --labels tags --separator ';'"
    add = command("pack", "turn a table, class folders or TFRecords into shards", example, _pack, display.dataset)
    add("source", metavar="SOURCE", help="a CSV or TSV with a path column, class folders, or TFRecords")
    add("out", metavar="OUT", help="the dataset to make or add to")
    add("--split", metavar="NAME", help="the split of a source that names none (default: train)")
    add("--labels", action="append", default=[], metavar="COLUMN", help="default: label; may be repeated")
    add("--separator", metavar="TEXT", help="what stands between the labels in a cell")
    add("--classes", metavar="FILE", help="fixes the class ids: a name on each line, or id,name rows")
    add("--fps", type=float, help="frames stored for each second of video (default: 4)")
    add("--short-side", type=_positive, metavar="PIXELS", help="larger pictures shrink to this (default: 256)")
    add("--video", choices=["frames", "h264", "keep"], help="store JPEG frames (default), re-encode, or keep the file")
    add("--skip-bad", action="store_true", help="leave out and list what cannot be decoded")
    add("--workers", type=_positive, metavar="N", help="processes (default: one a core)")

    add = command("inspect", "show a dataset's counts, modalities and problems", "data", _inspect, display.dataset)
    add("data", metavar="DATA", help="a packed dataset, or any WebDataset tars")

    example = "gated-netvlad data=data out=run train.epochs=10"
    add = command("train", "train a model, or continue its run", example, _train, display.table)
    add("recipe", metavar="RECIPE", help="a name from `gatepool recipes`, or a YAML file")
    add("settings", nargs="*", metavar="KEY=VALUE", help="data= and out= are required")

    add = command("eval", "score a run's best checkpoint", "run --split test --json", _evaluate, display.table)
    add("folder", metavar="RUN")
    add("--split", metavar="NAME", help="default: val, or the only split of --data")
    add("--data", metavar="DATA", help="default: the data that the run was trained on")
    add("--batch", type=_positive, metavar="N", help="samples at once; it does not change the scores")

    add = command("predict", "label raw files or shards", "run clip.mp4 clips/", _predict, display.predictions)
    add("folder", metavar="RUN")
    add("inputs", nargs="+", metavar="INPUT", help="media files, arrays, TFRecords, tars, or folders of them")
    add("--top", type=_positive, default=5, metavar="N", help="labels for each input (default: 5)")

    example = "train gated-netvlad data=data train.batch=64"
    add = command("bench", "measure throughput on this machine", example, _bench, display.benchmark)
    add("part", choices=["kernels", "data", "step", "train"])
    add("settings", nargs="*", metavar="[RECIPE] KEY=VALUE", help="default: gated-netvlad-yt8m on synthetic data")

    command("recipes", "list the built-in recipes", "--json", _recipes, display.recipes)

    example = "local --procs 2 -- train gated-netvlad data=data out=run"
    add = command("launch", "run train, eval, predict or bench on many processes", example, _launch, display.table)
    add("where", choices=["local"])
    add("--procs", type=_positive, metavar="N", help="default: one a GPU")
    add("command", nargs="+", metavar="COMMAND", help="a gatepool command, after --")

    options, extra = parser.parse_known_args(arguments)
    # argparse takes no more positionals once it has met an option, as in `train R a=b --json c=d`.
    if extra and hasattr(options, "settings") and not any(word.startswith("-") for word in extra):
        options.settings += extra
    elif extra:
        parser.error(f"unrecognised arguments: {' '.join(extra)}")
    return options


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _demo(options: Options) -> Result:
    from gatepool_launch.demo import run_demo

    return run_demo(options.out, lambda arguments: (step := parse(arguments)).run(step))


def _pack(options: Options) -> Result:
    names = ("split", "labels", "separator", "classes", "fps", "short_side", "video", "skip_bad", "workers")
    gatepool.pack(options.source, options.out, **{name: getattr(options, name) for name in names})
    return gatepool.inspect(options.out)


def _inspect(options: Options) -> Result:
    return gatepool.inspect(options.data)


def _train(options: Options) -> Result:
    config = load_config(options.recipe, parse_overrides(options.settings))
    return gatepool.train(config)


def _evaluate(options: Options) -> Result:
    return gatepool.evaluate(options.folder, split=options.split, data=options.data, batch=options.batch)


def _predict(options: Options) -> Result:
    return {"predictions": gatepool.predict(options.folder, options.inputs, top=options.top)}


def _bench(options: Options) -> Result:
    words = options.settings
    recipe = words.pop(0) if words and "=" not in words[0] else "gated-netvlad-yt8m"
    return gatepool.benchmark(options.part, recipe, parse_overrides(words))


def _recipes(options: Options) -> Result:
    return {"recipes": list(recipes()), "summaries": recipes()}


def _launch(options: Options) -> Result:
    from gatepool_launch.local import gpu_count, launch_local

    inner = parse(options.command)
    if inner.run not in (_train, _evaluate, _predict, _bench):
        raise gatepool.GatepoolError("launch runs train, eval, predict or bench")
    count = options.procs or gpu_count()
    if inner.run is _train:
        for settings in load_config(inner.recipe, parse_overrides(inner.settings)).stage_settings():
            settings.rank_batch(count)
    program = [sys.executable, "-m", "gatepool_launch", *options.command, *["--json"] * options.json]
    raise SystemExit(launch_local(program, count))
