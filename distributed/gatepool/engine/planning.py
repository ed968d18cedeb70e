"""From a config to a run: which samples each stage takes, and what the model is to take and predict."""

import logging
from dataclasses import replace
from difflib import get_close_matches
from typing import NamedTuple

from gatepool.batch import TARGET, UNLABELLED
from gatepool.config import Config, StageConfig
from gatepool.data.dataset import Dataset, Split
from gatepool.data.fitting import slot_words, with_target_moments, with_training_words
from gatepool.data.foreign import PIPE
from gatepool.data.streams import MAIN
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.finetuning import inherited_inputs
from gatepool.engine.run import Run
from gatepool.engine.saved import Saved
from gatepool.errors import GatepoolError, unknown
from gatepool.models.encoders import ENCODERS
from gatepool.models.pretrained.hub import with_pretrained
from gatepool.schema import CAPTION, Modality, Schema
from gatepool.storage import locate
from gatepool.tasks import model_class, task_class

log = logging.getLogger(__name__)

_UNLABELLED_VALIDATION = 1000


class StageData(NamedTuple):
    streams: dict[str, Split]
    validation: Split


def plan_run(config: Config) -> tuple[Run, list[StageData]]:
    paths = {name: _absolute(path) for name in ("data", "source") if (path := getattr(config, name))}
    places = {"out": str(locate(config.out)), "init": config.init and _absolute(config.init)}
    config = config.model_copy(update=paths | places)
    parent = _parent(config)
    datasets, stages = {name: Dataset(path) for name, path in paths.items()}, config.stage_settings()
    needs = [task_class(config, stage, bool(datasets[stage.main].manifest.targets)).needs for stage in stages]

    takes_unlabelled = any(stage.streams.get("unlabelled") for stage in stages)
    kinds = dict.fromkeys((stage.main, own) for stage, own in zip(stages, needs, strict=True))
    training = {(main, own): _training(datasets[main], own, takes_unlabelled) for main, own in kinds}
    validation = {(main, own): _validation(datasets[main], own, config) for main, own in kinds}
    others = _other_streams(datasets["data"], stages)

    plans = []
    for stage, own in zip(stages, needs, strict=True):
        main = training[stage.main, own]
        main = main.by_caption(config.input.text.captions) if own == ("captions",) else main
        streams = {MAIN: main} | {
            name: others[name] for name, times in stage.streams.items() if times and name in others
        }
        plans.append(StageData(streams, validation[stage.main, own]))

    last = training[stages[-1].main, needs[-1]]
    inputs = last if stages[-1].main == "data" else _training(datasets["data"], ())
    schema = _schema(config, parent, inputs, last, [*training.values()], any("captions" in own for own in needs))
    schema.slots = slot_words(last) if "slots" in needs[-1] else {}
    if "labels" in needs[-1] and not schema.targets and set(schema.class_counts) <= {0, len(last)}:
        raise GatepoolError(
            f"{paths[stages[-1].main]}: every training sample has the same labels, so there is nothing to learn"
        )
    run = Run(
        config=config,
        data_schema=schema.model_copy(update={"samples": len(plans[-1].streams[MAIN])}),
        data_fingerprint=datasets["data"].fingerprint(),
        source_fingerprint=datasets["source"].fingerprint() if config.source else None,
    )
    return run, plans


def _absolute(data: str) -> str:
    return data if data.startswith(PIPE) else str(locate(data).absolute())


def _parent(config: Config) -> Run | None:
    """What a fine-tuned model starts from. A run that has begun no longer needs it."""
    if config.init is None:
        return None
    if config.init == _absolute(config.out):
        raise GatepoolError(f"fine-tuning would overwrite {config.out}: choose a new out=")
    return Saved(config.out if Checkpoints(locate(config.out)).steps() else config.init).run


def _training(dataset: Dataset, needs: tuple[str, ...], quietly: bool = False) -> Split:
    """A task that needs nothing of a sample is given no label, and nothing is held out of its samples."""
    if not needs:
        return replace(dataset.stored("train"), withholds_labels=True)
    return dataset.split("train").require(needs, quietly=quietly)


def _validation(dataset: Dataset, needs: tuple[str, ...], config: Config) -> Split:
    if not needs:
        return _training(dataset, needs).subset(config.validation_subset or _UNLABELLED_VALIDATION)
    if not len(split := dataset.split("val")):
        raise GatepoolError(f"{dataset.location}: train is one sample or one group, so none can be held out")
    return split.require(needs).subset(config.validation_subset)


def _other_streams(data: Dataset, stages: list[StageConfig]) -> dict[str, Split]:
    wanted = {name for stage in stages for name, times in stage.streams.items() if times}
    streams: dict[str, Split] = {}
    if UNLABELLED in wanted and len(unlabelled := data.split("train").unlabelled()):
        streams[UNLABELLED] = unlabelled
    elif UNLABELLED in wanted:
        log.warning("every training sample has a label, so there are no unlabelled ones to learn from")
    if TARGET in wanted:
        streams[TARGET] = _training(data, ())
    return streams


def _schema(
    config: Config, parent: Run | None, inputs: Split, labelled: Split, training: list[Split], captioned: bool
) -> Schema:
    """The modalities are those of `inputs` or of the parent, and the classes those of `labelled`."""
    schema = labelled.schema({})
    schema.media, schema.images_are_video = inputs.manifest.media, config.source is not None
    if parent:
        schema.modalities, schema.ignored = inherited_inputs(parent, inputs, config)
    else:
        found = inputs.modalities(config.modalities, captions_apart=captioned)
        chosen = getattr(model_class(config), "chooses", list)(found)
        schema.modalities = {name: _prepared(name, found[name], training, config) for name in chosen}
    for name in config.model.encoders.keys() - (named := {*schema.modalities, *[CAPTION] * captioned}):
        raise unknown("modality in model.encoders", name, sorted(named))
    if captioned:
        captions = (parent and parent.data_schema.captions) or Modality(kind="text")
        schema.captions = captions if captions.pretrained else _prepared(CAPTION, captions, training, config)
    if parent and list(parent.data_schema.targets) == list(schema.targets):
        return schema.model_copy(update={"targets": parent.data_schema.targets})  # The head answers in those units.
    return with_target_moments(schema, labelled, config.input)


def _prepared(name: str, modality: Modality, training: list[Split], config: Config) -> Modality:
    encoder = config.model.encoders.get(name)
    if encoder and encoder not in ENCODERS and ":" not in encoder:
        if get_close_matches(encoder, ENCODERS, cutoff=0.8):
            raise unknown("encoder", encoder, ENCODERS)
        return with_pretrained(modality, encoder, config.input.pictures.size)
    return with_training_words(name, modality, training, config.input) if modality.kind == "text" else modality
