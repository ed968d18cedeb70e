"""`gatepool predict --query`: the best matches in a collection."""

import heapq
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from torch import Tensor

from gatepool.data.dataset import Split
from gatepool.data.input_parts import opened_parts
from gatepool.data.sources.item import SUFFIXES
from gatepool.engine.model import Model
from gatepool.engine.runtime import chosen_kernels
from gatepool.engine.trained import Runs, Trained
from gatepool.errors import GatepoolError, some
from gatepool.files import read_text
from gatepool.parallel import gather_objects, join_ranks, local_device, watching
from gatepool.schema import CAPTION
from gatepool.storage import locate, stamp
from gatepool.tasks.base import Scored
from gatepool.tasks.retrieval import Retrieval

Match = dict[str, Any]
Paths = Sequence[str | Path] | str | Path


def search(run: Runs, collection: Paths, queries: Paths, *, top: int = 5) -> list[dict[str, Any]]:
    """A text finds items. A media file finds the collection's captions, or if it has none the items most like it.

    The collection is what `predict` takes, and .txt files with a caption on each line.
    """
    collection, queries = ([each] if isinstance(each, str | Path) else list(each) for each in (collection, queries))
    trained, device = Trained(run), local_device()
    files = [query for query in dict.fromkeys(queries) if _is_file(query)]
    texts = [str(query) for query in dict.fromkeys(queries) if query not in files]
    if not all(map(str.strip, texts)):
        raise GatepoolError("a query is empty")
    join_ranks()
    model = Model(trained, device)
    task = model.task
    if not isinstance(task, Retrieval):
        raise GatepoolError(f"{trained.folders[0]} is no retrieval model, so it cannot answer a query")

    lists = [path for path in collection if str(path).lower().endswith(".txt")]
    captions = [
        (str(path), text) for path in lists for line in read_text(locate(path)).split("\n") if (text := line.strip())
    ]
    found: dict[str | Path, list[Match]] = {query: [] for query in queries}
    with chosen_kernels(trained.run.config, device), torch.no_grad():
        asked = {file: scored for file in files for _, _, scored in _encoded(model, [file])}
        for split, names, scored in _encoded(model, [each for each in collection if each not in lists]):
            items, embeddings = [{"input": name} for name in names], task.embeddings(scored)
            for text, scores in zip(texts, _scores(task, scored, texts), strict=True):
                found[text] += _best(items, scores, top)
            for file, own in asked.items():
                found[file] += _best(items, embeddings @ task.embeddings(own)[0], top)
            stored = split.index.texts(CAPTION, split.rows) if files else []
            captions += [(name, text) for name, own_texts in zip(names, stored, strict=False) for text in own_texts]
        for file, own in asked.items() if captions else ():
            scores = _scores(task, own, [text for _, text in captions])[:, 0]
            found[file] = list(_best([{"input": name, "caption": text} for name, text in captions], scores, top))
    if not all(found.values()):
        raise GatepoolError("a text query needs items in the collection, and it holds none")
    return [
        {"input": str(query), "matches": heapq.nlargest(top, found[query], lambda match: match["score"])}
        for query in queries
    ]


def _encoded(model: Model, inputs: Paths) -> Iterator[tuple[Split, list[str], Scored]]:
    """In parts, since all of a collection's regions may not fit in memory. Every rank gets them all."""
    for opened in opened_parts(model.parts(inputs), model.schema):
        with watching(model.config.stall_seconds):
            scored = model.score(opened, 1)
        if opened.errors or not opened.split:
            raise GatepoolError(some(opened.errors.values()))
        yield opened.split, opened.names, scored


def _is_file(query: str | Path) -> bool:
    """A name that ends as a media file's does is one, so that a wrong path is not searched for as words."""
    if isinstance(query, str) and PurePosixPath(query).suffix.lower() not in SUFFIXES:
        return False
    if not stamp(locate(query)):
        raise GatepoolError(f"{query}: no such file")
    return True


def _scores(task: Retrieval, scored: Scored, texts: list[str]) -> Tensor:
    """[texts, items], on every rank."""
    places, scores = zip(*gather_objects([each.cpu() for each in task.own_scores(scored, texts)]), strict=True)
    joined = torch.cat(scores)[torch.cat(places).argsort()]
    if joined.isnan().any():
        raise GatepoolError("the model's scores are NaN")
    return joined


def _best(candidates: list[Match], scores: Tensor, top: int) -> Iterator[Match]:
    for place in scores.argsort(descending=True, stable=True)[:top].tolist():
        yield candidates[place] | {"score": float(scores[place])}
