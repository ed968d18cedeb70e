"""The call that each command makes. What can be checked before the slow imports is checked here."""

from collections.abc import Callable
from typing import Any

import gatepool
import gatepool_launch
from gatepool.config import Config, load_config, parse_overrides
from gatepool.config.loading import validated
from gatepool.config.stored import stored_model
from gatepool.config.tree import ExtractConfig, PredictConfig
from gatepool.storage import locate
from gatepool_launch.options import Options, Result, search_config
from gatepool_launch.start_up import pack_quickly


def demo(parse: Callable[[list[str]], Options], options: Options) -> Result:
    from gatepool_launch.demo import run_demo

    return run_demo(options.out, lambda arguments: (step := parse(arguments)).run(step))


def pack(options: Options) -> Result:
    pack_quickly()
    columns = _given(options, "labels", "separator", "targets", "text", "captions")
    others = _given(options, "split", "media", "classes", "fps", "short_side", "video", "skip_bad", "workers")
    gatepool.pack(options.source, options.out, **columns, **others)
    return gatepool.inspect(options.out)


def inspect(options: Options) -> Result:
    return gatepool.inspect(options.data)


def extract(options: Options) -> Result:
    given = parse_overrides(options.settings)
    settings = {key: given.pop(key) for key in ExtractConfig.model_fields if key in given}
    validated(ExtractConfig, settings, "")
    gatepool.extract(options.data, options.out, given, **settings)
    return gatepool.inspect(options.out)


def train(options: Options) -> Result:
    config = _with_data(load_config(options.recipe, parse_overrides(options.settings)))
    return gatepool.train(config)


def tune(options: Options) -> Result:
    config = _with_data(search_config(options))
    from gatepool_launch.tuning.search import run_search

    return run_search(config, options.address)


def evaluate(options: Options) -> Result:
    runs = _runs(options.folder, *options.others)
    return gatepool.evaluate(runs, **_given(options, "split", "data", "batch", "subset", "kaggle", "coco", "beam"))


def predict(options: Options) -> Result:
    runs, chosen = _runs(options.folder, *options.others), _given(options, *PredictConfig.model_fields)
    if options.query:
        if others := [name for name, value in (chosen | {"out": options.out}).items() if value and name != "top"]:
            raise gatepool.GatepoolError(f"--query finds matches, and does not take --{others[0].replace('_', '-')}")
        return {"predictions": gatepool.search(runs, options.inputs, options.query, top=options.top)}
    if options.out:
        return gatepool.write_predictions(runs, options.inputs, options.out, **chosen)
    return {"predictions": gatepool.predict(runs, options.inputs, **chosen)}


def export(options: Options) -> Result:
    (run,) = _runs(options.folder)
    return gatepool.export(run, options.target, onnx=options.onnx)


def report(options: Options) -> Result:
    return gatepool_launch.report(options.folder, options.out, **_given(options, "split", "data", "subset"))


def bench(options: Options) -> Result:
    words = options.settings
    recipe = {"recipe": words.pop(0)} if words and "=" not in words[0] else {}
    return gatepool.benchmark(options.part, settings=parse_overrides(words), **recipe)


def recipes(options: Options) -> Result:
    return {"recipes": list(summaries := gatepool.recipes()), "summaries": summaries}


def doctor(options: Options) -> Result:
    return gatepool.diagnose(options.folders)


def _given(options: Options, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names}


def _with_data(config: Config) -> Config:
    from gatepool.data.dataset import Dataset

    config.stage_settings()
    Dataset(config.data)
    return config


def _runs(*folders: str) -> tuple[str, ...]:
    for folder in folders:
        stored_model(locate(folder))
    return folders
