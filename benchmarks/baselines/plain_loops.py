"""IMRAM and SGRAF as published: one caption at a time, against every image. They use our modules' weights."""

import torch
import torch.nn.functional as F

from benchmarks.baselines.plain_scan import SHARPNESS, hardest_negative_loss


def looped_loss(scores_of, regions, words, present):
    captions = (
        own[:length].expand(len(regions), -1, -1) for own, length in zip(words, present.sum(-1).tolist(), strict=True)
    )
    return hardest_negative_loss(torch.stack([scores_of(regions, caption) for caption in captions], 1))


def attend(queries, contexts):
    return (SHARPNESS * F.normalize(F.leaky_relu(queries @ contexts.mT, 0.1), dim=1)).softmax(-1) @ contexts


def imram(scorer, regions, words):
    """Without the last update, which the published code computes and drops."""
    memory, queries, total = scorer.memories["t2i"], words, 0
    for later in (True, True, False):
        attended = attend(queries, regions)
        total = total + F.cosine_similarity(words, attended, dim=-1).mean(1)
        if later:
            gate, candidate = (memory.of_queries(queries) + memory.of_contexts(attended)).chunk(2, -1)
            queries = gate.sigmoid() * queries + (1 - gate.sigmoid()) * candidate.tanh()
    return total


def _nodes(scorer, regions, words):
    local = scorer.of_words((F.normalize(attend(words[:, 1:], regions[:, 1:]), dim=-1) - words[:, 1:]) ** 2)
    return F.normalize(torch.cat([scorer.of_whole((regions[:, :1] - words[:, :1]) ** 2), local], 1), dim=-1)


def sgr(scorer, regions, words):
    x = _nodes(scorer, regions, words)
    for query, key, update in zip(scorer.queries, scorer.keys, scorer.updates, strict=True):
        x = update((query(x) @ key(x).mT).softmax(-1) @ x).relu()
    return scorer.head(x[:, 0])[:, 0].float().sigmoid()


def saf(scorer, regions, words):
    x = _nodes(scorer, regions, words)
    weights = F.batch_norm(scorer.scorer(x).mT, None, None, scorer.scale, scorer.shift, training=True).sigmoid()
    return scorer.head(F.normalize(F.normalize(weights, p=1, dim=-1) @ x, dim=-1))[:, 0, 0].float().sigmoid()
