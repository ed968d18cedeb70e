"""Models on their own, and the pieces for writing their equations out in float64."""

import torch

from gatepool.config import load_config
from gatepool.schema import Classes, MediaSettings, Modality, Schema
from gatepool.tasks import build_task


def task_for(recipe, modalities, classes=7, schema=(), **settings):
    schema = Schema(
        modalities=modalities,
        classes=Classes(names=[str(number) for number in range(classes)]),
        media=MediaSettings(),
        class_counts=[3] * classes,
        samples=10,
        **dict(schema),
    )
    torch.manual_seed(0)
    changes = {key.replace("__", "."): value for key, value in settings.items()}
    return build_task(schema, load_config(recipe, {"data": "", "out": "", **changes}))


def stored(width):
    return Modality(kind="features", width=width, dtype="uint8")


def shaken(module):
    """So that no weight hides a fault by being 0 or 1."""
    torch.manual_seed(0)
    for weight in module.parameters():
        weight.data += torch.randn_like(weight) / 5
    return module


class Weights(dict):
    """A module's parameters by name, as float64 leaves."""

    def __init__(self, module):
        super().__init__({name: w.detach().double().requires_grad_() for name, w in module.named_parameters()})
        self._module = module

    def of(self, prefix):
        part = Weights(torch.nn.Identity())
        part.update({name.removeprefix(f"{prefix}."): w for name, w in self.items() if name.startswith(f"{prefix}.")})
        return part

    def linear(self, x, name):
        return x @ self[f"{name}.weight"].T + self.get(f"{name}.bias", 0)

    def norm(self, rows, name):
        standard = (rows - rows.mean(0)) / (rows.var(0, correction=0) + 1e-3).sqrt()
        return standard * self[f"{name}.weight"] + self[f"{name}.bias"]

    def norm_ragged(self, samples, name):
        return self.norm(torch.cat(samples), name).split([len(each) for each in samples])

    def recurrent(self, layer, frame, state):
        return [
            self[f"layers.weight_{side}_l{layer}"] @ x + self[f"layers.bias_{side}_l{layer}"]
            for side, x in (("ih", frame), ("hh", state))
        ]

    def assert_same(self, found, expected):
        """The values, and each parameter's gradient."""
        torch.testing.assert_close(found.double(), expected, rtol=1e-4, atol=1e-4)
        direction = torch.randn_like(expected)
        for each in (found, expected):
            (each * direction).sum().backward()
        for name, weight in self._module.named_parameters():
            wanted = self[name].grad
            if wanted is None:
                assert weight.grad is None or not weight.grad.any(), name
            else:
                assert (weight.grad - wanted).norm() < 1e-3 * wanted.norm() + 1e-4, name
