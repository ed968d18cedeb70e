"""A CUDA graph replays the operations of one step, so every step must issue the same ones and read none back."""

from itertools import islice

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gatepool.config import TrainConfig, load_config
from gatepool.data.dataset import Dataset
from gatepool.data.loader import Loader
from gatepool.data.streams import MAIN, Streams
from gatepool.engine import stepper as stepping
from gatepool.engine.scoring import task_with
from gatepool.parallel import join_ranks
from tests.support import DEVICE, SMALL, last_checkpoint, train_small

# `lift_fresh` is a tensor made from Python values, which a GPU would have to copy from the host.
HOST_OPERATIONS = ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "unique", "equal")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.issued = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if "profiler" not in str(operation):
            shapes = tree_map_only(torch.Tensor, lambda tensor: (tensor.shape, tensor.dtype), (args, kwargs))
            self.issued.append((str(operation), repr(shapes)))
        return operation(*args, **kwargs or {})


def started(data, **changes):
    settings = {"train.wide": 100, "train.accumulate": 2, "model.encoder_width": 8, "model.dropout": 0.1}
    config = load_config("gated-netvlad-yt8m", SMALL | settings | changes | {"data": "", "out": ""})
    dataset = Dataset(data)
    split = dataset.split("train")
    schema = split.schema(split.modalities(None))
    join_ranks(even_alone=True)
    torch.manual_seed(0)
    stepper = stepping.Stepper(task_with(None, schema, config, DEVICE), config.train, DEVICE)
    return stepper, Loader(split, schema, config.input, DEVICE)


@pytest.mark.parametrize("data", ["features", "packed_clips"])
def test_every_step_issues_the_same_operations_and_never_waits(data, request):
    stepper, loader = started(request.getfixturevalue(data))
    batches, steps = map(loader.read, loader.plans(0, 0, 6, 6)), []
    for number in range(3):
        micro_batches = list(islice(batches, 2))
        stepper.update.learning_rate.fill_(0.1 * number)
        with Operations() as recorded:
            stepper._eagerly(micro_batches)
        steps.append(recorded.issued)
    assert len(steps[1]) > 100
    assert steps[1] == steps[2]
    assert not [name for name, _ in steps[1] if name.split(".")[1].startswith(HOST_OPERATIONS)]


def test_the_steps_taken_for_a_capture_change_nothing(features, monkeypatch):
    stepper, loader = started(features)
    if DEVICE.type == "cpu":
        stepper.graphs = True
        monkeypatch.setattr(stepping, "Replayed", lambda work, example: work(example))
    before = tree_map_only(torch.Tensor, torch.clone, (stepper.weights(), dict(stepper.update.moments())))
    stepper.prepare(Streams({MAIN: loader}, TrainConfig(batch=12, accumulate=2)))
    torch.testing.assert_close((stepper.weights(), dict(stepper.update.moments())), before, rtol=0, atol=0)
    assert not stepper.update.skipped.any()
    assert not stepper.update.paused


@pytest.mark.gpu
def test_a_graph_trains_exactly_as_eager_steps_do(features, tmp_path):
    for graphs in (False, True):
        train_small(features, tmp_path / str(graphs), train__graphs=graphs, train__wide=100, train__precision="bf16")
    torch.testing.assert_close(last_checkpoint(tmp_path / "True"), last_checkpoint(tmp_path / "False"), rtol=0, atol=0)


@pytest.mark.gpu
def test_a_step_never_synchronises_with_the_host(features):
    stepper, loader = started(features)
    batches = [loader.read(plan) for plan in islice(loader.plans(0, 0, 6, 6), 2)]
    stepper.prepare(Streams({MAIN: loader}, TrainConfig(batch=12, accumulate=2)))
    assert stepper.graphs
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = stepper.step(batches, 0.1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses["cross_entropy"].isfinite()
