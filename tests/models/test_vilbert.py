import pytest
import torch
import torch.nn.functional as F

from gatepool.batch import Batch, Frames
from gatepool.models.pretrained.hub import with_pretrained
from gatepool.schema import Modality
from tests.models.support import Weights, shaken, stored, task_for

REGIONS, WORDS = [4, 1, 3], [5, 3, 6]


def vilbert(pretrained, task, **more):
    captions = with_pretrained(Modality(kind="text"), str(pretrained / "bert"), None)
    settings = {"model.width": 8, "model.heads": 2, "model.dropout": 0, "stages": [{"task": task}]}
    return task_for(
        "vilbert", {"image": stored(7), "boxes": stored(5), **more}, schema={"captions": captions}, **settings
    )


def batch(**more):
    torch.manual_seed(1)
    inputs = {
        name: Frames(torch.rand(3, 4, width), torch.tensor(REGIONS))
        for name, width in {"image": 7, "boxes": 5, **more}.items()
    }
    return Batch(inputs, None, captions=Frames(torch.randint(5, 15, (3, 6)), torch.tensor(WORDS)), rows=torch.arange(3))


def test_the_streams_follow_their_equations(pretrained):
    model, given = shaken(vilbert(pretrained, "retrieval-by-choice").model), batch()
    w, bert = Weights(model), model.text.pretrained
    for weight in bert.parameters():
        weight.requires_grad_(False).grad = None

    def norm(x, name):
        return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"], 1e-12)

    def block(x, side, other, other_side):
        queries = w.linear(x, f"{side}.projection")[:, :8]
        _, keys, values = w.linear(other, f"{other_side}.projection").chunk(3, 1)
        heads = zip(*(each.chunk(2, 1) for each in (queries, keys, values)), strict=True)
        x = norm(
            x + w.linear(torch.cat([(q @ k.T / 2).softmax(1) @ v for q, k, v in heads], 1), f"{side}.output"),
            f"{side}.norm",
        )
        return norm(x + w.linear(F.gelu(w.linear(x, f"{side}.feed.0")), f"{side}.feed.2"), f"{side}.last_norm")

    def score(features, boxes, tokens):
        features = w.linear(features, "regions.projections.0")
        boxes = torch.cat([torch.tensor([[0, 0, 1, 1, 1]]), boxes]).double()
        regions = norm(torch.cat([features.mean(0, keepdim=True), features]) + w.linear(boxes, "boxes"), "norm")
        words = bert.encoder.layer[0](bert.embeddings(tokens[None]))[0].double()
        text, vision, layer = (f"scorer.connections.0.{name}" for name in ("text", "vision", "vision_layer"))
        words, regions = block(words, text, regions, vision), block(regions, vision, words, text)
        words, regions = bert.encoder.layer[1](words[None].float())[0].double(), block(regions, layer, regions, layer)
        pooled = w.linear(words[0], "scorer.pool_words").relu() * w.linear(regions[0], "scorer.pool_regions").relu()
        return w.linear(pooled, "scorer.alignment")

    features, boxes, texts = (
        [x[:n] for x, n in zip(*each[:2], strict=True)] for each in (*given.inputs.values(), given.captions)
    )
    features = w.norm_ragged([x.double() for x in features], "regions.norms.0")
    expected = torch.stack(
        [torch.cat([score(*item, text) for item in zip(features, boxes, strict=True)]) for text in texts]
    )
    w.assert_same(model.scorer.all_scores(model.items(given.inputs), model.captions(given.captions)), expected)


def test_a_hidden_regions_features_reach_nothing(pretrained):
    model, inputs = vilbert(pretrained, "pretraining").model.eval(), batch().inputs
    inputs["image"].values.requires_grad_()
    hidden = torch.arange(4).expand(3, 4) == 2
    tokens = model.embed(model.regions.inputs(inputs), inputs["boxes"], hidden).values
    (gradient,) = torch.autograd.grad((tokens[0] * torch.randn(5, 8)).sum(), inputs["image"].values)
    assert gradient[0].any(1).tolist() == [True, True, False, True]


@pytest.mark.parametrize("more", [{}, {"detections": 11}])
def test_pretraining_has_three_finite_losses_even_if_nothing_is_chosen(pretrained, more):
    task, given = (
        vilbert(pretrained, "pretraining", **{name: stored(width) for name, width in more.items()}),
        batch(**more),
    )
    steps = torch.stack([torch.stack(list(task(given).values())) for _ in range(30)]).detach()
    assert (steps >= 0).all()
    assert (steps == 0).any(0).tolist() == [True, True, False]
    assert (steps > 0).any(0).all()
    assert task.model.region_width == more.get("detections", 7)
