"""Bytes that one rank sends in a step of `gated-netvlad-yt8m`, and what they project to on a cluster.

The real step runs as rank 0 of a process group that moves nothing, and each collective that it calls is counted.

    python -m benchmarks.traffic
"""

import os
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import gatepool
from benchmarks.recording import write_results
from gatepool.bench.synthetic import write_synthetic
from gatepool.config import load_config
from gatepool.data.loader import Loader
from gatepool.engine.scoring import task_with
from gatepool.engine.stepper import Stepper
from gatepool.parallel import local_device

NODE = 8
WEIGHTS = 321_528_380
LINK_GB_S = {"within_node": 300, "between_nodes": 40}
"""Assumed bus bandwidth for each GPU: NVLink, and 400 Gb/s InfiniBand."""

# For n ranks: the argument that holds a rank's data, and how many times its size a ring sends.
_SENT = {
    "allreduce_": (0, lambda n: 2 * (n - 1) / n),
    "allgather_": (1, lambda n: n - 1),
    "_allgather_base_": (1, lambda n: n - 1),
    "reduce_scatter_": (1, lambda n: (n - 1) / n),
    "_reduce_scatter_base_": (1, lambda n: (n - 1) / n),
    "alltoall_base_": (1, lambda n: (n - 1) / n),
}


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.sent = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "c10d":
            argument, share = _SENT[operator._opname]
            group = dist.ProcessGroup.unbox(next(arg for arg in args if isinstance(arg, torch.ScriptObject)))
            link = "within_node" if max(dist.get_process_group_ranks(group)) < NODE else "between_nodes"
            self.sent[link] += share(group.size()) * sum(tensor.nbytes for tensor in tree_leaves(args[argument]))
        return operator(*args, **kwargs or {})


def _count(ranks, rank_batches, changes):
    os.environ |= {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": str(NODE)}
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
    with tempfile.TemporaryDirectory() as folder:
        write_synthetic(Path(folder), 16)
        # The frames are pooled before anything is sent, so two of them give the same count as 300.
        settings = {"train.batch": ranks * max(rank_batches), "train.precision": "bf16", "input.features.frames": 2}
        config = load_config("gated-netvlad-yt8m", {"data": folder, "out": ""} | settings | changes)
        loader = Loader.for_training(folder, None, config.input, local_device())
        task = task_with(None, loader.schema, config, local_device())
        assert sum(weight.numel() for weight in task.parameters()) == WEIGHTS
        stepper, counts = Stepper(task, config.train, local_device()), {}
        for size in rank_batches:
            batch = loader.read(next(loader.plans(0, 0, size, size)))
            with Counting() as counting:
                stepper.step([batch], config.train.lr)
            counts[size] = {link: round(counting.sent[link]) for link in LINK_GB_S}
    return counts


def bytes_sent(ranks, rank_batches, **changes):
    """For each batch size, the bytes over each kind of link."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_count, ranks, rank_batches, changes).result()


def zero_1_bytes():
    """With the projection as an ordinary layer: as counted, and the least that any ZeRO-1 could send in bf16."""
    counted = bytes_sent(NODE, [32], train={"zero": 1, "wide": None})[32]["within_node"]
    return {"counted": counted, "least": round(2 * (NODE - 1) / NODE * WEIGHTS * 2)}


def main():
    step = gatepool.benchmark("step", settings={"train.batch": 256})
    rows = []
    for ranks in (8, 64, 512):
        for size, sent in bytes_sent(ranks, [80, 256]).items():
            sending_ms = sum(sent[link] / rate / 1e6 for link, rate in LINK_GB_S.items())
            rows.append({"ranks": ranks, "rank_batch": size, **sent, "sending_ms": round(sending_ms, 2)})
            if size == step["batch"]:  # Nothing is taken to overlap, and the step to gain nothing from the split.
                rows[-1]["projected_per_s"] = round(1e3 * ranks * size / (step["step_ms"] + sending_ms))
    results = {"zero_1": zero_1_bytes(), "assumed_gb_s": LINK_GB_S, "rows": rows, "measured_step": step}
    write_results(f"traffic-{local_device().type}.json", results)
    print(results)


if __name__ == "__main__":
    main()
