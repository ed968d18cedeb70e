"""`gatepool predict`. A launcher's ranks take turns at the parts of the input."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any

from gatepool.config.loading import validated
from gatepool.config.tree import PredictConfig
from gatepool.data.corruption import refuse_missing, refuse_unreadable
from gatepool.data.input_parts import Files, Part
from gatepool.data.inputs import Inputs, Unreadable, as_list
from gatepool.engine.model import Model, Prediction
from gatepool.engine.submissions import check_submissions, write_submissions
from gatepool.engine.tables import check_table, write_table
from gatepool.engine.trained import Runs, Trained
from gatepool.errors import GatepoolError
from gatepool.files import digest, read_text, write_text
from gatepool.locks import locked
from gatepool.parallel import (
    beat,
    deal_from_first_rank,
    gather_objects,
    join_ranks,
    local_device,
    on_first_rank,
    rank,
    watching,
)
from gatepool.progress import progress_bar
from gatepool.storage import locate, names_in, remove

log = logging.getLogger(__name__)

Placed = tuple[int, Part]


def predict(run: Runs, inputs: Inputs, **options: Any) -> list[Prediction]:
    """One prediction for each file, table row and stored sample, in order. Several runs are averaged.

    predict("run", ["clip.mp4", "clips/"], top=3)
    """
    job = _Job(run, inputs, options)
    by_rank = gather_objects(dict(job.work(deal_from_first_rank(job.parts))))
    by_place = {first: answers for own in by_rank for first, answers in own.items()}
    predictions = [each for first in sorted(by_place) for each in by_place[first]]
    on_first_rank(lambda: job.finish(lambda: predictions))
    return list(map(job.shown, predictions))


def write_predictions(run: Runs, inputs: Inputs, out: str | Path, **options: Any) -> dict[str, Any]:
    """The same as a CSV or Parquet file, for any number of inputs. The same call continues one that was cut short."""
    path = locate(out)
    check_table(path)
    folder = path.with_name(f".{path.name}.parts")
    if any(isinstance(given, Mapping) for given in as_list(inputs)):
        raise GatepoolError("samples in memory cannot be told apart on a second try: use predict")
    job = _Job(run, inputs, options)
    origin = digest([job.model.trained.identity, job.options.depth, job.options.draw])

    def begin() -> dict[str, Placed]:
        stack.enter_context(locked(folder))
        done = set(names_in(folder))
        if not job.options.skip_bad:  # A file that could not be read gets another try.
            done = {name for name in done & receipts.keys() if not any("error" in each for each in stored([name]))}
        left = {name: placed for name, placed in receipts.items() if name not in done}
        if len(left) < len(receipts):
            log.info("continuing, with %d of %d parts done", len(receipts) - len(left), len(receipts))
        return left

    def stored(names: Iterable[str]) -> Iterator[Prediction]:
        return (each for name in names for each in json.loads(read_text(folder / name)))

    def finish() -> dict[str, Any]:
        failed = job.finish(lambda: stored(receipts))
        write_table(path, lambda: map(job.shown, stored(receipts)), with_errors=bool(failed))
        stack.close()
        remove(folder)
        return {"out": str(path), "count": sum(len(part) for _, part in job.parts), "failed": failed}

    receipts, left = {digest([origin, placed]): placed for placed in job.parts}, dict[str, Placed]()
    with ExitStack() as stack:
        on_first_rank(lambda: left.update(begin()))
        own = dict(deal_from_first_rank(list(left.items())))
        for name, (_, answers) in zip(own, job.work(list(own.values())), strict=True):
            write_text(folder / name, json.dumps(answers))
        return on_first_rank(finish)


class _Job:
    """Only rank 0 lists the inputs, and has `parts`."""

    def __init__(self, run: Runs, inputs: Inputs, options: dict[str, Any]) -> None:
        self.options = validated(PredictConfig, options, "")
        trained = Trained(run, beam=self.options.beam, temperature=self.options.temperature)
        join_ranks()
        self.model, self.parts = Model(trained, local_device()), list[Placed]()
        on_first_rank(lambda: self._plan(inputs))

    def work(self, own: list[Placed]) -> Iterator[tuple[int, list[Prediction]]]:
        """This ends when every rank's has."""
        bar = progress_bar("predict", sum(len(part) for _, part in own), unit="input", delay=5, disable=rank() > 0)
        with watching(self.model.config.stall_seconds), bar:
            for (first, _), answers in zip(own, self.model.answers(own, self.options), strict=True):
                bar.update(len(answers))
                yield first, answers
            beat("waiting for the other ranks")
            gather_objects(None)

    def finish(self, predictions: Callable[[], Iterable[Prediction]]) -> int:
        """Returns the number of inputs that could not be read."""
        errors = [each["error"] for each in predictions() if "error" in each]
        if not self.options.skip_bad:
            refuse_unreadable(errors)
        write_submissions(predictions, self.options.kaggle, self.options.coco)
        return len(errors)

    def shown(self, prediction: Prediction) -> Prediction:
        """Kaggle's file may have needed more labels than were asked for."""
        return (
            prediction | {"labels": prediction["labels"][: self.options.top]} if "labels" in prediction else prediction
        )

    def _plan(self, inputs: Inputs) -> None:
        check_submissions(self.model.task, self.options.kaggle, self.options.coco)
        parts = self.model.parts(inputs)
        if not self.options.skip_bad:
            refuse_missing(items := [item for part in parts if isinstance(part, Files) for _, item in part.items])
            refuse_unreadable([item.reason for item in items if isinstance(item, Unreadable)])
        self.parts += zip(accumulate(map(len, parts), initial=0), parts, strict=False)
