"""`gatepool.load`: a trained model in memory. Nothing here starts DeepSpeed or a process group."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn

from gatepool.config.loading import validated
from gatepool.config.tree import PredictConfig
from gatepool.data.corruption import refuse_unreadable
from gatepool.data.dataset import Split
from gatepool.data.input_parts import Opened, Part, opened_parts
from gatepool.data.inputs import Inputs, plan_parts
from gatepool.engine.runtime import chosen_kernels
from gatepool.engine.scoring import score_split
from gatepool.engine.trained import Runs, Trained
from gatepool.errors import GatepoolError, some
from gatepool.parallel import alone, local_device
from gatepool.tasks.base import Scored

Prediction = dict[str, Any]


def load(
    run: Runs, *, device: str | torch.device | None = None, beam: int | None = None, temperature: float | None = None
) -> "Model":
    """An export or a run, or several to average. It belongs to this process, even under a launcher."""
    with alone():
        if device is not None and torch.device(device).type == "cuda" and not torch.cuda.is_available():
            raise GatepoolError("torch finds no GPU")
        own = local_device() if device is None else torch.empty(0, device=device).device
        return Model(Trained(run, beam=beam, temperature=temperature), own)


class Model:
    def __init__(self, trained: Trained, device: torch.device) -> None:
        self.trained, self.device = trained, device
        self.config, self.schema = trained.run.config, trained.run.data_schema
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            self.task = trained.task(device).eval()

    @property
    def classes(self) -> list[str]:
        return self.schema.classes.names

    @property
    def thresholds(self) -> dict[str, float]:
        return dict(zip(self.classes, self.task.thresholds, strict=False))

    @property
    def module(self) -> nn.Module:
        return self.task.model

    def predict(self, inputs: Inputs, *, top: int = 5, skip_bad: bool = False) -> list[Prediction]:
        """One for each file, table row, stored sample or dict of modalities, in order."""
        options = validated(PredictConfig, {"top": top, "skip_bad": skip_bad}, "")
        predictions = list(chain.from_iterable(self.answers(list(enumerate(self.parts(inputs))), options)))
        if not skip_bad:
            refuse_unreadable([each["error"] for each in predictions if "error" in each])
        return predictions

    def parts(self, inputs: Inputs) -> list[Part]:
        return plan_parts(inputs, self.schema, self.config.eval_batch)

    def answers(self, parts: Sequence[tuple[int, Part]], options: PredictConfig) -> Iterator[list[Prediction]]:
        """For each part, which comes with the count of the inputs before it. This process does it all."""
        for (first, _), opened in zip(parts, opened_parts([part for _, part in parts], self.schema), strict=True):
            with alone(), torch.random.fork_rng([self.device] * (self.device.type == "cuda")):
                torch.manual_seed(self.config.seed + first)
                scored = self.score(opened, options.depth)
            found = dict(
                zip(opened.places, self.task.predictions(scored, options.depth) if scored else (), strict=True)
            )
            if options.draw and scored:
                from gatepool.engine.drawing import draw_attention  # Matplotlib is slow to import.

                names = {first + place + 1: opened.names[place] for place in found}
                for answer, file in zip(
                    found.values(), draw_attention(options.draw, self.task, names, scored), strict=True
                ):
                    answer["drawing"] = file
            found |= {place: {"error": reason} for place, reason in opened.errors.items()}
            yield [{"input": name, **found[place]} for place, name in enumerate(opened.names)]

    def score(self, opened: Opened, top: int) -> Scored:
        """A row for each sample that can be scored. The others join `opened`'s errors."""
        if opened.split:
            opened.leave_out(self._unfit(opened.split, [opened.names[place] for place in opened.places]))
        if not (split := opened.split):
            return {}
        with chosen_kernels(self.config, self.device):
            rows, scored, faults = score_split(
                self.task, self.trained.loader(split, self.device), self.config.eval_batch, top, quietly=True
            )
        lost = {int(place): split.describe(split.rows[place]) for place in np.flatnonzero(~np.isin(split.rows, rows))}
        opened.leave_out({place: next(each for each in faults if each.startswith(own)) for place, own in lost.items()})
        return scored

    def _unfit(self, split: Split, names: list[str]) -> dict[int, str]:
        taken = self.schema.taken
        stored = (self.schema.name_among(name, split.manifest.modalities) for name in taken)
        lacks = {
            f"has none of what the model takes: {some(taken)}": sum(
                split.index.locations(name).lengths[split.rows] for name in stored
            )
            == 0
        }
        if self.task.predicts_from_captions:
            lacks[
                "has no caption, which this model reads: give a table with a caption column"
            ] = ~split.index.captioned[split.rows]
        reasons = {
            int(place): f"{names[place]} {what}" for what, marked in lacks.items() for place in np.flatnonzero(marked)
        }
        return reasons | split.index.faults(split.rows)
