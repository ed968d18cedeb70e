import pytest
import torch
from torch.nn.functional import normalize

from gatepool.batch import Batch, Frames
from tests.models.support import stored, task_for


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
