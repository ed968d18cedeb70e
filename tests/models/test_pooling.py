"""Each pooling method against its equations, written out for one sample and one cluster at a time."""

import pytest
import torch
from torch.nn.functional import normalize

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.pooling import POOLINGS
from tests.models.support import Weights, shaken, stored, task_for

WIDTHS, LENGTHS = {"audio": 3, "rgb": 6}, {"audio": [2, 5, 0, 1], "rgb": [7, 1, 3, 4]}
CONFIG = {"clusters": [4, 2], "groups": [3, 2], "width": 5}


def assigned(w, samples):
    """Each sample's standardised frames and their assignments."""
    xs = w.norm_ragged(samples, "frame_norm")
    return xs, [logits.softmax(1) for logits in w.norm_ragged([x @ w["assignment"].T for x in xs], "logit_norm")]


def both_norms(by_cluster):
    return normalize(torch.cat([normalize(each, dim=0) for each in by_cluster]), dim=0)


def netvlad(w, samples, widest):
    for x, a in zip(*assigned(w, samples), strict=True):
        yield both_norms(a[:, k] @ (x - centre) for k, centre in enumerate(w["centres"]))


def netrvlad(w, samples, widest):
    for x, a in zip(*assigned(w, samples), strict=True):
        yield both_norms(column @ x for column in a.T)


def netfv(w, samples, widest):
    for x, a in zip(*assigned(w, samples), strict=True):
        offsets = [(x - centre) / (spread**2 + 1e-6) for centre, spread in zip(w["centres"], w["spread"], strict=True)]
        second = torch.cat([a[:, k] @ (each**2 - 1) for k, each in enumerate(offsets)])
        yield torch.cat([both_norms(a[:, k] @ each for k, each in enumerate(offsets)), normalize(second, dim=0)])


def soft_dbow(w, samples, widest):
    return (normalize(a.sum(0), dim=0) for a in assigned(w, samples)[1])


def gated_dbof(w, samples, widest):
    if not widest:
        return soft_dbow(w, samples, widest)
    assignments = assigned(w, samples)[1]
    peaks = normalize(torch.stack([a.max(0).values for a in assignments]))
    gates = w.norm(peaks @ w["gate.0.weight"].T @ w["gate.1.weight"].T, "gate_norm").sigmoid()
    return normalize(torch.stack([a.sum(0) for a in assignments]) * gates)


def nextvlad(w, samples, widest):
    wide, (clusters, narrow) = [w.linear(x, "expansion") for x in samples], w["centres"].shape
    rows = []
    for e, logits in zip(wide, w.norm_ragged([w.linear(e, "assignment") for e in wide], "logit_norm"), strict=True):
        residuals = torch.zeros_like(w["centres"])
        for t in range(len(e)):
            for g, (part, own) in enumerate(zip(e[t].split(narrow), logits[t].split(clusters), strict=True)):
                weights = w.linear(e[t], "attention")[g].sigmoid() * own.softmax(0)
                residuals = residuals + weights[:, None] * (part - w["centres"])
        rows.append(normalize(residuals).flatten())
    return w.norm(torch.stack(rows), "norm")


def gru(w, samples, widest):
    for x in samples:
        states = []
        for layer in range(2):
            h, outputs = torch.zeros(5).double(), []
            for frame in x:
                given, kept = (part.split(5) for part in w.recurrent(layer, frame, h))
                reset, update = (given[0] + kept[0]).sigmoid(), (given[1] + kept[1]).sigmoid()
                outputs.append(h := (1 - update) * (given[2] + reset * kept[2]).tanh() + update * h)
            x = outputs
            states.append(h)
        yield torch.cat(states)


def lstm(w, samples, widest):
    for x in samples:
        hidden, cells = [], []
        for layer in range(2):
            h, c, outputs = torch.zeros(5).double(), 0, []
            for frame in x:
                enter, forget, new, out = sum(w.recurrent(layer, frame, h)).split(5)
                c = forget.sigmoid() * c + enter.sigmoid() * new.tanh()
                outputs.append(h := out.sigmoid() * c.tanh())
            x = outputs
            hidden.append(h)
            cells.append(c)
        yield torch.cat(hidden + cells)


def plain_mean(w, samples, widest):
    return w.norm(torch.stack([x.mean(0) for x in samples]), "norm")


def plain_max(w, samples, widest):
    return w.norm(torch.stack([x.max(0).values for x in samples]), "norm")


DIRECT = [netvlad, netrvlad, netfv, nextvlad, soft_dbow, gated_dbof, gru, lstm, plain_mean, plain_max]


@pytest.mark.parametrize(("name", "direct"), list(zip(POOLINGS, DIRECT, strict=True)))
def test_the_output_and_every_gradient_follow_the_equations(name, direct):
    pooling = shaken(POOLINGS[name](WIDTHS, ModelConfig(**CONFIG)))
    inputs = {key: Frames(torch.randn(4, 7, width), torch.tensor(LENGTHS[key])) for key, width in WIDTHS.items()}
    found, weights, parts = pooling(inputs), Weights(pooling), []
    for key, frames in inputs.items():
        samples = [x[:length].double() for x, length in zip(frames.values, LENGTHS[key], strict=True) if length]
        rows = list(direct(weights.of(f"of_{key}"), samples, key == "rgb"))
        parts.append(torch.stack([rows.pop(0) if length else 0 * rows[0] for length in LENGTHS[key]]))
    weights.assert_same(found, torch.cat(parts, 1))


def test_joined_modalities_share_one_recurrent_stack():
    pooling = shaken(POOLINGS["gru"](WIDTHS, ModelConfig(joined=True, **CONFIG)))
    audio, rgb = torch.randn(1, 2, 3), torch.randn(1, 4, 6)
    found = pooling({"audio": Frames(audio, torch.tensor([2])), "rgb": Frames(rgb, torch.tensor([4]))})
    joined = torch.cat([torch.cat([audio[0], torch.zeros(2, 3)]), rgb[0]], 1).double()
    weights = Weights(pooling)
    weights.assert_same(found[0], next(gru(weights.of("of_all"), [joined], True)))


@pytest.mark.parametrize(
    ("recipe", "classes", "changes", "count"),
    [
        ("nextvlad-yt8m", 3862, {}, 88_889_378),
        ("nextvlad-yt8m", 3862, {"model__clusters": [112, 56], "model__gate_reduction": 16}, 78_643_170),
        ("gated-netfv-yt8m", 4716, {}, 333.1e6),
        ("gated-netvlad-yt8m", 4716, {"model__pooling": "netrvlad"}, 333.0e6),
    ],
)
def test_the_published_sizes(recipe, classes, changes, count):
    with torch.device("meta"):
        task = task_for(recipe, {"audio": stored(128), "rgb": stored(1024)}, classes, **changes)
    rounding = 0 if isinstance(count, int) else 50_000
    assert sum(weight.numel() for weight in task.parameters()) == pytest.approx(count, abs=rounding, rel=0)
