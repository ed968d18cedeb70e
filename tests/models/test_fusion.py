"""The set and fusion models and their losses, against their equations written out for one sample at a time."""

import math
from functools import reduce
from itertools import combinations

import pytest
import torch
from torch.distributions import Dirichlet, kl_divergence
from torch.nn.functional import cosine_similarity, layer_norm, softplus

from gatepool.batch import Batch, Frames
from gatepool.config import load_config
from gatepool.models.sets.models import DeepSets
from gatepool.schema import Classes, MediaSettings, Modality, Schema
from tests.models.support import Weights, shaken, stored, task_for

WIDTHS = {"a": 3, "b": 5, "c": 2}
LENGTHS = {"a": [2, 4, 0, 1, 3], "b": [4, 1, 3, 0, 2], "c": [1, 1, 2, 0, 1]}
LABELS = torch.tensor([[0], [3], [1], [2], [3]])
TRUTH = torch.eye(4).double()[LABELS[:, 0]]


def prepared(recipe, **changes):
    """The task, a batch, the model's weights, and each sample's frames by modality."""
    changes = {"model__width": 4, "model__dropout": 0} | changes
    modalities = {name: stored(width) for name, width in WIDTHS.items()}
    task = shaken(task_for(recipe, modalities, 4, {"has_one_label": True}, **changes))
    inputs = {name: Frames(torch.randn(5, 4, width), torch.tensor(LENGTHS[name])) for name, width in WIDTHS.items()}
    samples = [{m: x.values[n, : x.lengths[n]].double() for m, x in inputs.items() if x.lengths[n]} for n in range(5)]
    return task, Batch(inputs, LABELS), Weights(task.model), samples


def by_modality(samples, work):
    """`work` is given a modality and all that the samples have of it."""
    results = {name: iter(work(name, [each[name] for each in samples if name in each])) for name in WIDTHS}
    return [{name: next(results[name]) for name in each} for each in samples]


def embedded(w, samples):
    def embed(name, sets):
        own = w.of(f"embeddings.of_{name}")
        return [own.linear(own.linear(x, "layers.0").relu(), "layers.2") for x in own.norm_ragged(sets, "norm")]

    return by_modality(samples, embed)


def set_head(w, pooled):
    return w.linear(w.linear(w.norm(torch.stack(pooled), "head.0"), "head.2").relu(), "head.5")


@pytest.mark.parametrize("kind", ["max", "min", "sum", "mean", "attention"])
def test_deep_sets_and_the_share_of_each_modality(kind):
    task, batch, w, samples = prepared("deep-sets", model__set_pooling=kind)
    output, pooled = task.model(batch.inputs), []
    for row, sets in enumerate(embedded(w, samples)):
        elements, owners = torch.cat([*sets.values()]), [name for name, each in sets.items() for _ in each]
        if kind in ("max", "min"):
            extreme = getattr(elements, kind)(0)
            pooled.append(extreme.values)
            shares = {name: sum(owners[n] == name for n in extreme.indices) / 4 for name in WIDTHS}
        else:
            weights = torch.ones(len(elements), 1) / (len(elements) if kind == "mean" else 1)
            if kind == "attention":
                weights = w.linear(w.linear(elements, "pooling.scorer.0").tanh(), "pooling.scorer.2").softmax(0)
            terms = {m: (weights * elements)[torch.tensor([each == m for each in owners])].sum(0) for m in WIDTHS}
            pooled.append(sum(terms.values()))
            shares = {name: (term.abs() / sum(map(abs, terms.values()))).mean().item() for name, term in terms.items()}
        assert {name: output.details[f"importance.{name}"][row].item() for name in WIDTHS} == pytest.approx(
            shares, abs=1e-5
        )
    w.assert_same(output.logits, set_head(w, pooled))


def transformer(w, x):
    def norm(x, name):
        return layer_norm(x, [4], w[f"{name}.weight"], w[f"{name}.bias"])

    mixed = norm(x, "layers.0.norm1") @ w["layers.0.self_attn.in_proj_weight"].T + w["layers.0.self_attn.in_proj_bias"]
    heads = zip(*(part.split(2, 1) for part in mixed.split(4, 1)), strict=True)
    x = x + w.linear(
        torch.cat([(q @ k.T / 2**0.5).softmax(1) @ v for q, k, v in heads], 1), "layers.0.self_attn.out_proj"
    )
    x = x + w.linear(w.linear(norm(x, "layers.0.norm2"), "layers.0.linear1").relu(), "layers.0.linear2")
    return norm(x, "norm")


@pytest.mark.parametrize("name", ["hierarchical-transformer", "flat-transformer"])
def test_the_transformers(name):
    task, batch, w, samples = prepared("set-transformer", model__name=name, model__heads=2)
    pooled = []
    for sets in embedded(w, samples):
        tokens = []
        for modality, x in sets.items():
            waves = [[f(t / scale) for scale in (1, 100) for f in (math.sin, math.cos)] for t in range(len(x))]
            placed, code = x + torch.tensor(waves), w["codes"][list(WIDTHS).index(modality)]
            if name == "flat-transformer":
                tokens += [token + code for token in (x.max(0).values, *placed)]
            else:
                tokens.append(transformer(w.of(f"within.of_{modality}"), placed).mean(0) + code)
        pooled.append(transformer(w.of("fusion"), torch.stack(tokens)).mean(0))
    w.assert_same(task.model(batch.inputs).logits, set_head(w, pooled))


def towers(w, samples):
    def tower(name, sets):
        own = w.of(f"towers.towers.of_{name}")
        return own.linear(own.norm(torch.stack([x.mean(0) for x in sets]), "0.norm"), "2").relu()

    return by_modality(samples, tower)


def own_logits(w, vectors):
    return torch.stack([w.linear(h, f"heads.{list(WIDTHS).index(name)}") for name, h in vectors.items()])


def outer_product(w, vectors):
    extended = [torch.cat([torch.ones(1), vectors.get(name, torch.zeros(4))]).double() for name in WIDTHS]
    tensor = torch.einsum("r,rio,rjo,rko->ijko", w["rank_weights"], *w["factors"])
    return torch.einsum("i,j,k,ijko->o", *extended, tensor) + w["bias"]


def concatenated(w, vectors):
    joined = torch.cat([vectors.get(name, torch.zeros(4).double()) for name in WIDTHS])
    return w.linear(w.linear(joined, "head.0").relu(), "head.2")


@pytest.mark.parametrize(
    ("recipe", "changes", "direct"),
    [
        ("early-fusion", {}, concatenated),
        ("early-fusion", {"model__early": "add"}, lambda w, vectors: w.linear(sum(vectors.values()), "head.0")),
        ("late-fusion", {}, lambda w, vectors: own_logits(w, vectors).mean(0)),
        (
            "late-fusion",
            {"model__late": "max"},
            lambda w, v: torch.stack([max(z, key=abs) for z in own_logits(w, v).T]),
        ),
        ("lmf", {}, outer_product),
    ],
)
def test_fusion_of_vectors(recipe, changes, direct):
    task, batch, w, samples = prepared(recipe, model__layers=1, **changes)
    logits = torch.stack([direct(w, vectors) for vectors in towers(w, samples)])
    w.assert_same(task(batch)["cross_entropy"], -(TRUTH * logits.softmax(1).log()).sum(1).mean())


def dempster(first, second):
    (b1, u1), (b2, u2) = ((e / (e + 1).sum(), 4 / (e + 1).sum()) for e in (first, second))
    agreement = 1 - (torch.outer(b1, b2).sum() - b1 @ b2)
    return (b1 * b2 + b1 * u2 + b2 * u1) / agreement * 4 / (u1 * u2 / agreement)


def test_tmc_follows_dempsters_rule():
    def evidence(name, sets):
        x = torch.stack([each.mean(0) for each in sets])
        return softplus(w.linear((x - x.amin(0)) / (x.amax(0) - x.amin(0)), f"evidence.of_{name}"))

    def loss(e, y):
        wrong = Dirichlet(y + (1 - y) * (e + 1))
        return y @ ((e + 1).sum().digamma() - (e + 1).digamma()) + 8 / 50 * kl_divergence(wrong, Dirichlet(1 + 0 * y))

    task, batch, w, samples = prepared("tmc")
    task.epoch.fill_(7.5)
    views = [list(each.values()) for each in by_modality(samples, evidence)]
    joined = [reduce(dempster, each) for each in views]
    expected = sum(loss(e, y) for own, both, y in zip(views, joined, TRUTH, strict=True) for e in (*own, both)) / 5
    w.assert_same(sum(task(batch).values()), expected)
    probabilities, details = task.eval().judge(batch)
    alpha = torch.stack(joined).float() + 1
    torch.testing.assert_close((probabilities, details["uncertainty"]), (alpha / alpha.sum(1, True), 4 / alpha.sum(1)))


def binary_cross_entropy(logits, truth):
    return -(truth * logits.sigmoid().log() + (1 - truth) * (1 - logits.sigmoid()).log())


def test_cmml_weighs_each_modality_by_its_own_score():
    def cosines(vectors):
        return [cosine_similarity(*pair, dim=0) for pair in combinations(own_logits(w, vectors).sigmoid(), 2)]

    task, batch, w, samples = prepared("cmml", model__layers=1)
    expected = 0
    for vectors, y in zip(towers(w, samples), TRUTH, strict=True):
        h = torch.stack([*vectors.values()])
        weights = w.linear(w.linear(w.linear(h, "scorer.0").relu(), "scorer.2").relu(), "scorer.4").softmax(0)
        expected += 2 * binary_cross_entropy(w.linear((weights * h).sum(0), "head"), y).mean()
        expected += binary_cross_entropy(own_logits(w, vectors), y).mean(1).sum()
        for cosine in (pairs := cosines(vectors)):
            gap = 2 - cosine
            expected += (0.01 * cosine + (gap**2 / 2 if gap < 1.003 else 1.003 * (gap - 1.003 / 2))) / len(pairs)
    w.assert_same(sum(task(batch._replace(streams={"unlabelled": batch})).values()), expected / 5)


def test_the_mixture_teaches_its_branches():
    small = {"model__clusters": 2, "model__hidden": 8, "model__pooled_dropout": 0}
    task, batch, w, samples = prepared("nextvlad", model__name="pooling-mixture", **small)
    logits = [branch(batch.inputs).double().logit() for branch in task.model.branches]
    means = by_modality(samples, lambda m, sets: w.norm(torch.stack([x.mean(0) for x in sets]), f"mean.of_{m}.norm"))
    joined = torch.stack([torch.cat([each.get(m, torch.zeros(d)) for m, d in WIDTHS.items()]) for each in means])
    blend = sum(share[:, None] * z for share, z in zip(w.linear(joined, "chooser").softmax(1).T, logits, strict=True))
    soft = [torch.distributions.Categorical(logits=z / 3) for z in (blend, *logits)]
    expected = sum(binary_cross_entropy(z, TRUTH).sum(1) for z in (blend, *logits))
    expected += 9 * sum(kl_divergence(soft[0], each) for each in soft[1:])
    assert sum(task(batch).values()).item() == pytest.approx(expected.mean().item(), rel=1e-4)


def test_a_sum_over_more_frames_than_training_saw_keeps_its_scale():
    config = load_config("deep-sets", {"data": "", "out": "", "model.set_pooling": "sum", "model.width": 8})
    modalities = {"rgb": Modality(kind="features", width=3, dtype="float32")}
    schema = Schema(
        modalities=modalities, classes=Classes(names=["a"]), media=MediaSettings(), class_counts=[1], samples=2
    )
    model, values = DeepSets(schema, config), torch.randn(2, 4, 3)
    model({"rgb": Frames(values, torch.tensor([4, 4]))})
    short, long = (
        model.eval()({"rgb": Frames(values.repeat(1, n, 1), torch.tensor([4, 4]) * n)}).logits for n in (1, 5)
    )
    torch.testing.assert_close(short, long)
