"""Each model against its equations, one caption and one image at a time."""

import pytest
import torch

from gatepool.batch import Batch, Frames
from gatepool.config import ModelConfig
from gatepool.models.frames import rows_of
from gatepool.models.retrieval import pairs
from gatepool.models.retrieval.attention import IterativeAttention, StackedAttention
from gatepool.models.retrieval.reasoning import AttentionFiltration, GlobalVector, GraphReasoning
from gatepool.parallel import rank, sum_over_ranks, world_size
from gatepool.schema import Modality
from gatepool.tasks.negatives import GlobalBatch, all_negatives, four_way_choice, hardest_negatives
from gatepool_kernels import use_backend
from tests.models.support import Weights, shaken, stored, task_for
from tests.support import DEVICE, on_ranks

WIDTH, ITEMS, CAPTIONS = 6, [5, 2, 3, 5], [3, 7, 2, 4]
SCORERS = [StackedAttention, IterativeAttention, GraphReasoning, AttentionFiltration]


def n(x, axis=-1):
    return x / x.norm(dim=axis, keepdim=True)


def ragged(lengths, seed):
    """Unit vectors, and padding that would show."""
    values = n(torch.randn(len(lengths), max(lengths), WIDTH, generator=torch.Generator().manual_seed(seed)))
    return Frames(values.requires_grad_(), torch.tensor(lengths))


def each(frames):
    return [values[:length].double() for values, length in zip(*frames[:2], strict=True)]


def attend(queries, contexts, sharpness=9):
    s = contexts @ queries.T
    return (sharpness * n(torch.where(s > 0, s, s / 10), 1)).softmax(0).T @ contexts


def cosines(queries, attended):
    return (n(queries) * n(attended)).sum(-1)


def sides(direction, regions, words):
    return {
        name: pair
        for name, pair in {"t2i": (words, regions), "i2t": (regions, words)}.items()
        if direction in (name, "both")
    }


def assert_scores(scorer, of_caption):
    """`of_caption(weights, words, every item)` gives one caption's scores."""
    items, captions, weights = ragged(ITEMS, 0), ragged(CAPTIONS, 1), Weights(shaken(scorer))
    expected = torch.stack([of_caption(weights, words, each(items)) for words in each(captions)])
    found, direction = scorer.all_scores(items, captions), torch.randn(4, 4)
    gradients = [
        torch.autograd.grad((scores * direction).sum(), [items.values, captions.values], retain_graph=True)
        for scores in (found, expected)
    ]
    # The queries are unit vectors, so only the gradient along the sphere is defined.
    for ours, theirs, at in zip(*gradients, (items.values, captions.values), strict=True):
        gap = ours - theirs
        torch.testing.assert_close(
            gap - (gap * at).sum(-1, keepdim=True) * at, torch.zeros_like(gap), rtol=0, atol=2e-4
        )
    weights.assert_same(found, expected)
    if not (scorer.couples_pairs and scorer.training):
        torch.testing.assert_close(scorer(items, captions, matched=True)[0], found.diagonal())


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setitem(pairs._TILES, "cpu", (3, 250))


@pytest.mark.parametrize("direction", ["t2i", "i2t"])
@pytest.mark.parametrize("aggregation", ["mean", "max", "sum", "logsumexp"])
def test_scan(direction, aggregation):
    def score(regions, words):
        ((queries, contexts),) = sides(direction, regions, words).values()
        relevance = cosines(queries, attend(queries, contexts))
        return (
            (6 * relevance).exp().sum().log() / 6 if aggregation == "logsumexp" else getattr(relevance, aggregation)()
        )

    scorer = StackedAttention(ModelConfig(direction=direction, aggregation=aggregation))
    assert_scores(scorer, lambda _, words, items: torch.stack([score(regions, words) for regions in items]))


@pytest.mark.parametrize("direction", ["t2i", "both"])
@pytest.mark.parametrize("backend", ["reference"] + ["triton"] * (DEVICE.type == "cpu"))
def test_imram_takes_three_real_rounds(direction, backend):
    def score(w, regions, words):
        total = 0
        for name, (first, contexts) in sides(direction, regions, words).items():
            memory, queries = w.of(f"memories.{name}"), first
            both = torch.cat([memory["of_queries.weight"], memory["of_contexts.weight"]], 1)
            for _ in range(3):
                attended = attend(queries, contexts)
                total = total + cosines(first, attended).mean()
                gate, candidate = (torch.cat([queries, attended], 1) @ both.T + memory["of_queries.bias"]).chunk(2, 1)
                queries = gate.sigmoid() * queries + (1 - gate.sigmoid()) * candidate.tanh()
        return total

    scorer = IterativeAttention(ModelConfig(width=WIDTH, direction=direction))
    with use_backend(backend):
        assert_scores(
            OnTheSphere(scorer),
            lambda w, words, items: torch.stack([score(w.of("inner"), n(each), n(words)) for each in items]),
        )


class OnTheSphere(pairs.Scorer):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, items, captions, matched=False):
        return self.inner(*(Frames(n(x.values), x.lengths) for x in (items, captions)), matched)


def similarity_nodes(w, words, regions):
    local = w.linear((n(attend(words[1:], regions[1:])) - words[1:]) ** 2, "of_words")
    return n(torch.cat([w.linear((regions[:1] - words[:1]) ** 2, "of_whole"), local]))


def test_sgr():
    def score(w, words, regions):
        x = similarity_nodes(w, words, regions)
        for step in range(3):
            edges = (w.linear(x, f"queries.{step}") @ w.linear(x, f"keys.{step}").T).softmax(1)
            x = w.linear(edges @ x, f"updates.{step}").relu()
        return w.linear(x[0], "head").sigmoid()

    scorer = GraphReasoning(ModelConfig(width=WIDTH, similarity_width=5))
    assert_scores(scorer, lambda w, words, items: torch.cat([score(w, words, regions) for regions in items]))


@pytest.mark.parametrize("training", [True, False])
def test_saf_standardises_each_caption_by_itself(training):
    def scores(w, words, items):
        x = torch.stack([similarity_nodes(w, words, regions) for regions in items])
        raw = w.linear(x, "scorer")
        mean, variance = (raw.mean(), raw.var(correction=0)) if training else (0, torch.tensor(1))
        shares = ((raw - mean) / (variance + 1e-5).sqrt() * w["scale"] + w["shift"]).sigmoid()
        return w.linear(n((shares / shares.sum(1, keepdim=True) * x).sum(1)), "head")[:, 0].sigmoid()

    assert_scores(AttentionFiltration(ModelConfig(width=WIDTH, similarity_width=5)).train(training), scores)


def test_sgrafs_global_vector():
    module, frames = shaken(GlobalVector(ModelConfig(width=WIDTH), normed=True)), ragged(ITEMS, 0)
    w, items = Weights(module), each(frames)
    local = w.norm_ragged([w.linear(x, "of_each") for x in items], "norms.0")
    whole = w.norm(torch.stack([w.linear(x.mean(0), "of_mean") for x in items]), "norms.1")
    expected = [
        n((w.linear(a.tanh() * b.tanh(), "scorer").softmax(0) * x).sum(0))
        for a, b, x in zip(local, whole, items, strict=True)
    ]
    w.assert_same(module(frames).values[:, 0], torch.stack(expected))


def test_vsepp_with_the_hardest_negatives():
    schema = {"captions": Modality(kind="text", width=9)}
    small = {"model.width": WIDTH, "model.word_width": 4, "model.pooled_dropout": 0, "model.word_dropout": 0}
    task = task_for("vsepp", {"image": stored(WIDTH)}, schema=schema, **small)
    w, items, text = (
        Weights(shaken(task.model)),
        ragged(ITEMS, 0),
        Frames(torch.randint(9, (4, 7)), torch.tensor(CAPTIONS)),
    )
    images = n(
        w.linear(w.norm(torch.stack([x.mean(0) for x in each(items)]), "regions.norms.0"), "regions.projections.0")
    )
    captions = []
    for tokens, length in zip(*text[:2], strict=True):
        state = torch.zeros(WIDTH).double()
        for word in w["words.words.embedding.weight"][tokens[:length]]:
            (r1, z1, n1), (r2, z2, n2) = (part.chunk(3) for part in w.of("words").recurrent(0, word, state))
            state = torch.lerp((n1 + (r1 + r2).sigmoid() * n2).tanh(), state, (z1 + z2).sigmoid())
        captions.append(n(state))
    found = task(Batch({"image": items}, None, captions=text, rows=ROWS))["matching"]
    w.assert_same(found, hinge(torch.stack(captions) @ images.T, torch.max))


ROWS = torch.tensor([7, 3, 7, 1])


def hinge(scores, reduce):
    total = 0
    for own, row in enumerate(ROWS):
        for negatives in (scores[own], scores[:, own]):
            total = total + reduce((0.2 + negatives[row != ROWS] - scores[own, own]).relu())
    return total / len(ROWS)


def losses_and_gradients():
    """Of the global batch, as data-parallel training would average them."""
    found, own = [], slice(4 * rank() // world_size(), 4 * (rank() + 1) // world_size())
    for kind in SCORERS:
        torch.manual_seed(0)
        scorer, items, captions = (
            kind(ModelConfig(width=WIDTH, similarity_width=5)),
            ragged(ITEMS, 0),
            ragged(CAPTIONS, 1),
        )
        leaves = [items.values, captions.values, *scorer.parameters()]
        for loss_of in (hardest_negatives, all_negatives, lambda *given: four_way_choice(*given[:2])):
            loss = loss_of(scorer, GlobalBatch.of(rows_of(items, own), rows_of(captions, own), ROWS[own]), 0.2)
            found.append(
                [sum_over_ranks(x.detach()) / world_size() for x in (loss, *torch.autograd.grad(loss, leaves))]
            )
    return found


def test_only_the_chosen_pairs_need_a_gradient_and_two_ranks_give_one_processs():
    found = losses_and_gradients()
    for number, kind in enumerate(SCORERS):
        torch.manual_seed(0)
        scorer, items, captions = (
            kind(ModelConfig(width=WIDTH, similarity_width=5)),
            ragged(ITEMS, 0),
            ragged(CAPTIONS, 1),
        )
        for ours, reduce in zip(found[3 * number :], (torch.max, torch.sum), strict=False):
            loss = hinge(scorer(items, captions), reduce)
            expected = [loss, *torch.autograd.grad(loss, [items.values, captions.values, *scorer.parameters()])]
            torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-5)
    if DEVICE.type == "cpu":
        del found[-1]  # SAF's statistics are those of the pairs that a rank has chosen.
        torch.testing.assert_close(on_ranks(2, losses_and_gradients)[0][:-1], found, rtol=1e-4, atol=1e-5)
