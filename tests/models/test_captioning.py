"""The captioners and their losses against their equations, one sentence at a time."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from benchmarks.baselines.plain_beam import beam_search_of_one
from gatepool.batch import Batch, Frames
from gatepool.models.captioning.decoding import beam_search, draw_words, sample
from gatepool.models.captioning.factor_graph import best_chain
from gatepool.schema import END, PAD, START, UNKNOWN, Modality
from tests.models.support import Weights, shaken, stored, task_for

WORDS, REGIONS = 9, [4, 1, 3]
SENTENCES = [[START, 4, 5, END], [START, 8, END], [START, 6, 6, 7, END], [], [START, 5, END], [START, 7, 4, END]]
CAPTIONERS = ["mean-pool-lstm", "show-attend-tell", "aoanet"]


def captioner(recipe, **model):
    model |= {"width": 6, "word_width": 5, "heads": 2, "dropout": 0, "pooled_dropout": 0, "word_dropout": 0}
    schema = {"captions": Modality(kind="text", width=WORDS)}
    task = shaken(task_for(recipe, {"image": stored(7)}, schema=schema, model=model, stages=[{}]))
    tokens = torch.tensor([own + [PAD] * (7 - len(own)) for own in SENTENCES])
    inputs = {"image": Frames(torch.randn(3, 4, 7), torch.tensor(REGIONS))}
    return task, Batch(inputs, torch.zeros(3, 1), captions=Frames(tokens, torch.tensor(list(map(len, SENTENCES)))))


def lstm(w, x, hidden, cell, suffix=""):
    gates = sum(w[f"weight_{side}{suffix}"] @ y + w[f"bias_{side}{suffix}"] for side, y in (("ih", x), ("hh", hidden)))
    admit, keep, candidate, show = gates.chunk(4)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def regions_of(w, batch):
    rows = [x[:n].double() for x, n in zip(*batch.inputs["image"][:2], strict=True)]
    return [w.linear(x, "regions.projections.0") for x in w.norm_ragged(rows, "regions.norms.0")]


def sentences_of(w, items):
    """Each sentence's item, its embedded words, and the words that follow them."""
    for number, tokens in enumerate(SENTENCES):
        if tokens:
            yield items[number // 2], w["words.embedding.0.weight"][tokens[:-1]], tokens[1:]


@pytest.mark.parametrize("factored", [False, True])
def test_the_two_layer_lstm_sees_the_video_at_every_step(factored):
    task, batch = captioner("mean-pool-lstm", factored=factored)
    w, losses = Weights(task.model), []
    means = torch.stack([x[:n].double().mean(0) for x, n in zip(*batch.inputs["image"][:2], strict=True)])
    videos = w.norm(w.linear(w.norm(means, "video.1.of_image.norm"), "video.3"), "norm")
    for video, words, following in sentences_of(w, videos):
        first = second = torch.zeros(2, 6).double()
        for word, wanted in zip(words, following, strict=True):
            first = lstm(w.of("layers.0"), word if factored else torch.cat([word, video]), *first, "_l0")
            second = lstm(w.of("layers.1"), torch.cat([first[0], video]) if factored else first[0], *second, "_l0")
            losses.append(-w.linear(second[0], "words.logits.1").log_softmax(0)[wanted])
    w.assert_same(task(batch)["words"], torch.stack(losses).mean())


def test_show_attend_and_tell():
    task, batch = captioner("show-attend-tell")
    w, losses, coverage = Weights(task.model), [], 0
    for regions, words, following in sentences_of(w, regions_of(w, batch)):
        hidden, cell = w.linear(w.linear(regions.mean(0), "first_state.0").relu(), "first_state.2").tanh().chunk(2)
        looked = 0
        for word, wanted in zip(words, following, strict=True):
            weights = w.linear((w.linear(regions, "keys") + w.linear(hidden, "query")).tanh(), "scorer").softmax(0)
            context, looked = w.linear(hidden, "gate").sigmoid() * (weights * regions).sum(0), looked + weights
            hidden, cell = lstm(w.of("cell"), torch.cat([word, context]), hidden, cell)
            output = (word + w.linear(torch.cat([hidden, context]), "deep_output")).tanh()
            losses.append(-w.linear(output, "words.logits.1").log_softmax(0)[wanted])
        coverage = coverage + ((1 - looked) ** 2).mean()
    w.assert_same(sum(task(batch).values()), (sum(losses) + coverage) / len(losses))


def test_aoanet_with_label_smoothing():
    task, batch = captioner("aoanet", layers=2)
    w, losses, refined = Weights(task.model), [], []

    def norm(x, name):
        return F.layer_norm(x, (6,), w[f"{name}.weight"], w[f"{name}.bias"])

    def attend(*given):
        heads = zip(*(each.chunk(2, -1) for each in given), strict=True)
        return torch.cat([(q @ k.T / 3**0.5).softmax(-1) @ v for q, k, v in heads], -1)

    def gated(found, query, name):
        information, gate = w.linear(torch.cat([found, query], -1), name).chunk(2, -1)
        return information * gate.sigmoid()

    for x in map(torch.relu, regions_of(w, batch)):
        for layer in ("refiners.0", "refiners.1"):
            u = norm(x, f"{layer}.norm")
            x = x + gated(attend(*w.linear(u, f"{layer}.projection").chunk(3, -1)), u, f"{layer}.gate.1")
        refined.append(norm(x, "norm"))
    for regions, words, following in sentences_of(w, refined):
        (values, keys), (hidden, cell, context) = (
            w.linear(regions, "values_and_keys").chunk(2, -1),
            torch.zeros(3, 6).double(),
        )
        for word, wanted in zip(words, following, strict=True):
            hidden, cell = lstm(w.of("cell"), torch.cat([word.relu(), regions.mean(0) + context]), hidden, cell)
            context = gated(attend(w.linear(norm(hidden, "query.0"), "query.1"), keys, values), hidden, "gate.0")
            target = torch.where(torch.arange(WORDS) == wanted, 0.8, 0.2 / (WORDS - 1))
            losses.append(-(target * w.linear(context, "words.logits.1").log_softmax(0)).sum())
    w.assert_same(task(batch)["words"], torch.stack(losses).mean())


def test_scheduled_sampling_begins_after_the_first_epoch():
    task, batch = captioner("aoanet", scheduled_sampling=0.2)
    losses = [{float(task(batch)["words"].detach()) for _ in range(5)} for _ in map(task.epoch.fill_, (0.9, 3))]
    assert [len(each) > 1 for each in losses] == [False, True]


@pytest.mark.parametrize("recipe", CAPTIONERS)
@pytest.mark.parametrize("beam", [1, 3, 40])
@torch.no_grad()
def test_a_batched_beam_finds_what_each_image_finds_alone(recipe, beam):
    task, batch = captioner(recipe)
    model, image = task.model.eval(), batch.inputs["image"]
    model.words.logits[1].weight *= 8
    tokens, scores = beam_search(model, model.remember(batch.inputs), 6, beam)
    for row, length in enumerate(REGIONS):
        alone = model.remember({"image": Frames(image.values[row, None, :length], image.lengths[row, None])})
        words, score = beam_search_of_one(model, alone, 6, beam)
        assert (tokens[row].tolist(), scores[row]) == (words + [PAD] * (6 - len(words)), pytest.approx(score, abs=1e-4))
    if beam == 1:
        greedy, each_word = sample(model, model.remember(batch.inputs), 6, every_step=True)
        torch.testing.assert_close((greedy[:, 0], each_word.sum((1, 2))), (tokens, scores))


@torch.no_grad()
def test_samples_follow_the_model_and_hold_only_real_words():
    task, batch = captioner("mean-pool-lstm")
    tokens, scores = sample(task.model.eval(), task.model.remember(batch.inputs), 5, 4000, 1)
    assert not torch.isin(tokens, torch.tensor([START, UNKNOWN])).any()
    assert torch.equal(tokens[..., 1:] == PAD, (tokens == END).cumsum(-1)[..., :-1] > 0)
    first = tokens[0, :, 0]
    torch.testing.assert_close(first.bincount()[first] / 4000, scores[0, :, 0].exp(), rtol=0, atol=0.03)
    assert draw_words(torch.tensor([0, 0, 1, 0]).log().expand(99, 4)).unique().tolist() == [2]


@pytest.mark.parametrize("sizes", [[3], [2, 4, 1, 3], [4, 4, 4]])
def test_viterbi_finds_the_best_of_all_tuples(sizes):
    torch.manual_seed(0)
    unary, pairs = [torch.randn(5, size) for size in sizes], 2 * torch.randn(len(sizes) - 1, 4, 4)
    for row, (words, total) in enumerate(zip(*best_chain(unary, pairs), strict=True)):
        totals = {
            own: sum(u[row, x] for u, x in zip(unary, own, strict=True))
            + sum(t[x] for t, x in zip(pairs, itertools.pairwise(own), strict=True))
            for own in itertools.product(*map(range, sizes))
        }
        assert (tuple(words.tolist()), total) == (
            max(totals, key=totals.get),
            pytest.approx(float(max(totals.values())), abs=1e-5),
        )
