"""Starting from another run or export, which `init` names."""

import logging

from gatepool.config import Config
from gatepool.config.nested import differences
from gatepool.data.dataset import Split
from gatepool.engine.parts import head_of
from gatepool.engine.run import Run
from gatepool.engine.saved import Saved
from gatepool.engine.tensors import Tensors
from gatepool.errors import GatepoolError, some, unknown
from gatepool.schema import CAPTION, Modality, Schema
from gatepool.tasks import Task

log = logging.getLogger(__name__)


def inherited_inputs(parent: Run, samples: Split, config: Config) -> tuple[dict[str, Modality], list[str]]:
    """The parent's modalities, whose weights all fit, and those of them that this run goes without."""
    available, modalities = samples.available(), dict(parent.data_schema.modalities)
    for name in set(config.modalities or ()) - modalities.keys():
        raise GatepoolError(f"{config.init}: {unknown('modality', name, modalities)}")
    wanted = config.modalities or [name for name in modalities if name not in parent.data_schema.ignored]
    used = [name for name in wanted if name in available]
    if not used or len(used) < len(config.modalities or ()):
        raise GatepoolError(f"{config.init} takes {some(wanted)}, but the data has {some(available)}")
    for name, encoder in config.model.encoders.items():
        if name in modalities and encoder != parent.config.model.encoders.get(name):
            raise GatepoolError(f"model.encoders.{name} cannot change in fine-tuning, as {config.init} has its weights")
    for name in used:
        if modalities[name].kind == "pictures" and modalities[name].pretrained and config.input.pictures.size:
            modalities[name] = modalities[name].model_copy(update={"size": config.input.pictures.size})
        if modalities[name].extractor and available[name].kind != "features":
            raise GatepoolError(f"{config.init} takes features: run gatepool extract DATA OUT {name}={config.init}")
        extractor = modalities[name].extractor or available[name].extractor
        modalities[name] = modalities[name].model_copy(update={"extractor": extractor})
    if unused := (available.keys() | modalities.keys()) - {*used, CAPTION}:
        log.info("fine-tuning on %s, without %s", ", ".join(used), ", ".join(sorted(unused)))
    return modalities, [name for name in modalities if name not in used]


def inherited_weights(task: Task, config: Config) -> Tensors:
    """The part of `task`'s state dict that `init` has. For other classes, the head starts anew."""
    parent = Saved(config.init or "")
    theirs, ours, (stored, _), own = parent.run.data_schema, task.schema, parent.best(), task.state_dict()
    anew = set() if _answers(theirs) == _answers(ours) else head_of(ours, config)
    new_words = (ours.captions.width or 0) - (theirs.captions.width or 0) if ours.captions and theirs.captions else 0

    weights = {}
    for name in (own.keys() & stored.keys()) - anew:
        growth = {after - before for before, after in zip(stored[name].shape, own[name].shape, strict=False)}
        if stored[name].dim() != own[name].dim() or not growth <= {0, new_words}:
            changed = differences(
                *(each.model_dump(include={"model", "input"}) for each in (parent.run.config, config))
            )
            raise GatepoolError(
                f"the weights of {config.init} do not fit, with {some(changed.values(), 6)}: "
                "to keep its settings, give that folder in place of the recipe"
            )
        weights[name] = own[name].clone()
        weights[name][tuple(map(slice, stored[name].shape))] = stored[name]
    if not weights:
        raise GatepoolError(f"{config.init} is a {parent.run.config.model.name} model, and has no part of this one")
    fresh = sorted({name.removeprefix("model.").partition(".")[0] for name in own.keys() - weights.keys()})
    log.info("starting from %s%s", config.init, f", with new weights in {some(fresh, 9)}" * bool(fresh))
    return weights


def _answers(schema: Schema) -> object:
    return schema.classes.names, list(schema.targets), schema.slots
