import pytest
import torch
from torch.nn.functional import normalize

from gatepool.batch import Batch, Frames
from gatepool.config import load_config
from gatepool.schema import Classes, MediaSettings, Modality, Schema
from gatepool.tasks import build_task


def task_for(recipe, modalities, classes=7, **settings):
    schema = Schema(
        modalities=modalities,
        classes=Classes(names=[str(number) for number in range(classes)]),
        media=MediaSettings(),
        class_counts=[3] * classes,
        samples=10,
    )
    torch.manual_seed(0)
    changes = {key.replace("__", "."): value for key, value in settings.items()}
    return build_task(schema, load_config(recipe, {"data": "", "out": "", **changes}))


def stored(width):
    return Modality(kind="features", width=width, dtype="uint8")


def published_forward(weights, rgb, audio):
    """The winning model, step by step, on frames that are already sampled."""

    def norm(x, name):
        axes = tuple(range(x.dim() - 1))
        x = (x - x.mean(axes)) / (x.var(axes, correction=0) + 1e-3).sqrt()
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def gate(x, name):
        return x * norm(x @ weights[f"{name}.linear.weight"].T, f"{name}.norm").sigmoid()

    joined = normalize(torch.cat([rgb, audio], -1).double() * 4 / 255 + 4 / 512 - 2, dim=-1)
    frames, pooled = dict(zip(("rgb", "audio"), joined.split(rgb.shape[-1], -1), strict=True)), []
    for name in sorted(frames):
        x = norm(frames[name], f"pooling.of_{name}.frame_norm")
        assigned = norm(x @ weights[f"pooling.of_{name}.assignment"].T, f"pooling.of_{name}.logit_norm").softmax(-1)
        residuals = (assigned[..., None] * (x[:, :, None] - weights[f"pooling.of_{name}.centres"])).sum(1)
        pooled.append(normalize(normalize(residuals, dim=-1).flatten(1)))
    z = gate(torch.cat(pooled, 1) @ weights["projection.0.weight"].T + weights["projection.0.bias"], "hidden_gate")
    gates = (z @ weights["mixture.gates.weight"].T).view(len(z), 3, -1).softmax(1)
    experts = (z @ weights["mixture.experts.weight"].T + weights["mixture.experts.bias"]).view(len(z), 2, -1)
    return gate(gates[:, 0] * experts[:, 0].sigmoid() + gates[:, 1] * experts[:, 1].sigmoid(), "class_gate")


def test_the_loss_and_its_gradients_are_the_published_ones():
    modalities = {"audio": stored(5), "rgb": stored(11)}
    task = task_for("gated-netvlad-yt8m", modalities, model__clusters=[4, 2], model__hidden=9)
    for weight in task.parameters():
        weight.data += torch.randn_like(weight) / 5
    values = {name: torch.randint(256, (6, 8, each.width), dtype=torch.uint8) for name, each in modalities.items()}
    picks, labels = torch.randint(8, (6, 10)), torch.tensor([[0, 3], [6, -1], [-1, -1]]).repeat(2, 1)
    loss = task(Batch({name: Frames(x, torch.full((6,), 10), picks) for name, x in values.items()}, labels))
    loss["cross_entropy"].backward()

    weights = {name: weight.detach().double().requires_grad_() for name, weight in task.model.named_parameters()}
    p = published_forward(weights, **{name: x[torch.arange(6)[:, None], picks] for name, x in values.items()})
    y = (labels[..., None] == torch.arange(7)).any(1).double()
    expected = -(y * (p + 1e-5).log() + (1 - y) * (1 - p + 1e-5).log()).sum(1).mean()
    expected.backward()
    assert loss["cross_entropy"].item() == pytest.approx(expected.item(), rel=1e-5)
    for name, weight in task.model.named_parameters():
        assert (weight.grad - weights[name].grad).norm() < 1e-4 * weights[name].grad.norm(), name


@pytest.mark.parametrize(("classes", "count"), [(4716, 333_229_888), (3862, 321_528_380)])
def test_the_youtube_recipe_has_the_published_size(classes, count):
    with torch.device("meta"):
        task = task_for("gated-netvlad-yt8m", {"audio": stored(128), "rgb": stored(1024)}, classes)
    assert sum(weight.numel() for weight in task.parameters()) == count


EVERY_KIND = {"type": stored(6), "sound": Modality(kind="sound"), "video": Modality(kind="pictures")}
VARIANTS = [
    {},
    {"model__pooling": "mean", "model__hidden": None, "model__feature_norm": "separate"},
    {"model__hidden_activation": True, "model__expert_hidden": 5, "model__dropout": 0.3},
]


def every_kind(lengths):
    shapes = {"type": (9, 6), "sound": (37, 64), "video": (3, 16, 16, 3)}
    inputs = {}
    for (name, shape), own in zip(shapes.items(), torch.tensor(lengths), strict=True):
        values = torch.randint(256, (len(own), *shape), dtype=torch.uint8)
        values[~Frames(values, own).mask] = 0
        inputs[name] = Frames(values / 50 if name == "sound" else values, own)
    return inputs


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_prediction_depends_on_neither_the_batch_nor_its_padding(variant):
    model = task_for("gated-netvlad", EVERY_KIND, model__encoder_width=8, **variant).model
    inputs = every_kind([[9, 0, 4, 1], [37, 22, 0, 1], [3, 1, 2, 0]])
    model(inputs)
    together = model.eval()(inputs)
    for row in range(4):
        alone = {
            name: Frames(x.values[row, None, : max(1, x.lengths[row])], x.lengths[row, None])
            for name, x in inputs.items()
        }
        torch.testing.assert_close(model(alone)[0], together[row])


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_weight_gets_a_finite_gradient_when_modalities_are_absent(variant):
    task = task_for("gated-netvlad", EVERY_KIND, model__encoder_width=8, **variant)
    task(Batch(every_kind([[9, 3], [0, 0], [0, 0]]), torch.tensor([[1], [2]])))["cross_entropy"].backward()
    assert all(weight.grad.isfinite().all() for weight in task.parameters())
    assert not any(weight.grad.any() for weight in task.model.inputs.parameters())
