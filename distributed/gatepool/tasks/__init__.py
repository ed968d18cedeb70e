"""A task turns a batch into named losses, and knows how to evaluate and predict."""

from torch import nn

from gatepool.config import Config
from gatepool.models import MODELS
from gatepool.plugins import resolve
from gatepool.schema import Schema
from gatepool.tasks.base import Task
from gatepool.tasks.classification import Classification

__all__ = ["Task", "build_task"]

TASKS: dict[str, type[Task]] = {"classification": Classification}


def build_task(schema: Schema, config: Config) -> Task:
    model = resolve("model", config.model.name, MODELS, nn.Module)(schema, config)
    task: Task = resolve("task", config.task, TASKS, Task)(model, schema)
    return task
