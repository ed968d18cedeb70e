"""Recalls and ranks, from the scores of this rank's captions against every item. Every rank calls these."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gatepool.parallel import gather_objects, max_over_ranks, sum_over_ranks

_FOLDS, _FOLD_ITEMS = 5, 1000
_CAPTIONS_AT_ONCE = 1024


def retrieval_metrics(scores: Tensor, owners: Tensor) -> dict[str, float]:
    """`scores` is [captions, items], and `owners` gives each caption's item. 5,000 items also get COCO's five folds."""
    metrics = _metrics(scores, owners)
    if scores.shape[1] == _FOLDS * _FOLD_ITEMS:
        folds = []
        for start in range(0, scores.shape[1], _FOLD_ITEMS):
            within = (start <= owners) & (owners < start + _FOLD_ITEMS)
            folds.append(_metrics(scores[within, start : start + _FOLD_ITEMS], owners[within] - start))
        metrics |= {f"{name}_1k": sum(fold[name] for fold in folds) / _FOLDS for name in folds[0]}
    return metrics


def _metrics(scores: Tensor, owners: Tensor) -> dict[str, float]:
    recalls, places = dict[str, float](), dict[str, float]()
    for direction, ranks in zip(("i2t", "t2i"), _ranks(scores, owners), strict=True):
        recalls |= {f"{direction}_r{depth}": 100 * float(np.mean(ranks < depth)) for depth in (1, 5, 10)}
        places |= {f"{direction}_medr": float(np.median(ranks) // 1 + 1), f"{direction}_meanr": float(ranks.mean() + 1)}
    return {"rsum": sum(recalls.values()), **recalls, **places}


def _ranks(scores: Tensor, owners: Tensor) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """How many wrong answers are not below the right one, so that a tie or a NaN counts against the model."""
    items = torch.arange(scores.shape[1], device=scores.device)
    right = scores.gather(1, owners[:, None]).nan_to_num(-torch.inf, torch.inf, -torch.inf)
    best = max_over_ranks(scores.new_full(items.shape, -torch.inf).scatter_reduce(0, owners, right[:, 0], "amax"))
    of_items, of_captions = torch.zeros_like(items), []
    for some, own, theirs in zip(*(each.split(_CAPTIONS_AT_ONCE) for each in (scores, right, owners)), strict=True):
        wrong = theirs[:, None] != items
        of_items += (wrong & ~(some < best)).sum(0)
        of_captions += (wrong & ~(some < own)).sum(1).tolist()
    return sum_over_ranks(of_items).numpy(force=True), np.concatenate(gather_objects(of_captions))
