"""A task turns a batch into named losses, and knows how to evaluate and predict."""

from torch import nn

from gatepool.config import Config, StageConfig
from gatepool.errors import GatepoolError
from gatepool.models import MODELS
from gatepool.plugins import resolve
from gatepool.schema import Schema
from gatepool.tasks.base import Task
from gatepool.tasks.captioning import Captioning, SelfCritical
from gatepool.tasks.classification import Classification
from gatepool.tasks.distilled import Distilled
from gatepool.tasks.evidential import Evidential
from gatepool.tasks.regression import Regression
from gatepool.tasks.retrieval import ChoiceRetrieval, Retrieval, SummedRetrieval
from gatepool.tasks.semi_supervised import SemiSupervised
from gatepool.tasks.slots import SlotFilling
from gatepool.tasks.transfer import HighLevel, JointAdaptation, LowLevel
from gatepool.tasks.vilbert import CaptionedClassification, Pretraining

__all__ = ["Task", "build_task", "model_class", "task_class"]

TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "regression": Regression,
    "distilled": Distilled,
    "evidential": Evidential,
    "semi-supervised": SemiSupervised,
    "retrieval": Retrieval,
    "summed-retrieval": SummedRetrieval,
    "retrieval-by-choice": ChoiceRetrieval,
    "pretraining": Pretraining,
    "captioned-classification": CaptionedClassification,
    "captioning": Captioning,
    "self-critical": SelfCritical,
    "slot-filling": SlotFilling,
    "joint-adaptation": JointAdaptation,
    "low-level-gan": LowLevel,
    "high-level-gan": HighLevel,
}


def model_class(config: Config) -> type:
    return resolve("model", config.model.name, MODELS, nn.Module)


def task_class(config: Config, stage: StageConfig, has_targets: bool) -> type[Task]:
    """By default the task that the model's class names, or else the one that the data calls for."""
    model = model_class(config)
    name = stage.task or getattr(model, "task", "regression" if has_targets else "classification")
    kind: type[Task] = resolve("task", name, TASKS, Task)
    if has_targets and issubclass(kind, Classification):
        raise GatepoolError(f"{config.model.name} with the task {name!r} only classifies, but the targets are numbers")
    return kind


def build_task(schema: Schema, config: Config, stage: int = -1) -> Task:
    """Every stage has the same model and state dict, under a task that may be its own."""
    kind = task_class(config, config.stage_settings()[stage], bool(schema.targets))
    return kind(model_class(config)(schema, config), schema, config)
