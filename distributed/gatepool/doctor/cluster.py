"""Checks that all ranks make together."""

import socket
import time
import uuid
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.distributed as dist

from gatepool.config import load_config
from gatepool.doctor.machine import Finding
from gatepool.errors import GatepoolError
from gatepool.files import write_text
from gatepool.locks import locked
from gatepool.parallel import gather_objects, local_device, on_first_rank, rank, sum_over_ranks, world_size
from gatepool.storage import Location, remove, stamp

_ALL_REDUCE_BYTES = {"cuda": 2**28, "cpu": 2**23}
_REPEATS = 5
_STEPS, _RANK_BATCH, _TOLERANCE = 8, 4, 0.02


def storage(folder: Location) -> Finding:
    """Rank 0 writes and locks. The others must see the file, and must not get the lock."""

    def write() -> Location:
        place = folder / f".gatepool-doctor-{uuid.uuid4().hex}"
        if isinstance(folder, Path) and not folder.is_dir():
            raise GatepoolError(f"{folder}: no such folder")
        stack.callback(remove, place)
        stack.enter_context(locked(place))
        write_text(place / "mark", "")
        return place

    with ExitStack() as stack:
        place = on_first_rank(write)
        problems = [each for each in gather_objects(_sharing_problem(place) if rank() else None) if each]
    return problems[0] if problems else Finding("ok", "writable" + ", and shared by every rank" * (world_size() > 1))


def _sharing_problem(place: Location) -> Finding | None:
    host = socket.gethostname()
    try:
        if not stamp(place / "mark"):
            return Finding("failed", f"{host} does not see rank 0's file", "use a shared file system or a bucket")
    except (GatepoolError, OSError) as error:
        return Finding("failed", f"{host}: {error}", "give every node access")
    try:
        with locked(place):
            return Finding("failed", f"{host} does not see rank 0's lock", "mount it with locks (on Lustre, -o flock)")
    except (GatepoolError, OSError):
        return None


def all_reduce() -> Finding:
    device, ranks = local_device(), world_size()
    values = torch.ones(_ALL_REDUCE_BYTES[device.type] // 4, device=device)
    dist.all_reduce(values)
    if not (values == ranks).all():
        raise RuntimeError("the sum over the ranks is wrong")
    start = time.perf_counter()
    for _ in range(_REPEATS):
        dist.all_reduce(values)
    values[0].item()  # Waits for the device.
    seconds = max(gather_objects(time.perf_counter() - start)) / _REPEATS
    rate = 2 * (ranks - 1) / ranks * values.nbytes / seconds / 1e9
    return Finding("ok", f"{rate:.3g} GB/s of bus bandwidth over {ranks} ranks on {dist.get_backend()}")


def fast_path() -> Finding:
    """A few steps of Gated NetVLAD as it trains by default, and again in plain float32."""
    from gatepool.bench.synthetic import write_synthetic

    with TemporaryDirectory(prefix="gatepool-") as folder:
        write_synthetic(Path(folder), 16)
        losses = partial(_losses, folder)
        fast = losses({"train.wide": 2**16})
        reference = losses({"kernels": "reference", "train.precision": "fp32", "train.wide": None})
    difference = float(((fast - reference).abs() / reference).max())
    detail = f"its loss is within {difference:.1e} of the reference's over {_STEPS} steps"
    if difference < _TOLERANCE:
        return Finding("ok", detail)
    return Finding("failed", detail, "train with kernels=reference train.wide=null, and report this as a bug")


def _losses(data: str, changes: dict[str, object]) -> torch.Tensor:
    from gatepool.data.loader import Loader
    from gatepool.engine.runtime import chosen_kernels
    from gatepool.engine.scoring import task_with
    from gatepool.engine.stepper import Stepper

    batch, device = _RANK_BATCH * world_size(), local_device()
    small = {"model.clusters": 4, "model.hidden": 64, "model.class_gate": False, "input.features.frames": 20}
    config = load_config("gated-netvlad", {"data": data, "out": "", "train.batch": batch} | small | changes)
    loader = Loader.for_training(data, None, config.input, device)
    torch.manual_seed(0)
    with (
        chosen_kernels(config, device),
        closing(Stepper(task_with(None, loader.schema, config, device), config.train, device)) as stepper,
        closing(loader.shuffled(0, rank() * _RANK_BATCH, _RANK_BATCH, batch)) as batches,
    ):
        losses = [stepper.step([next(batches)], config.train.lr)["cross_entropy"] for _ in range(_STEPS)]
    return sum_over_ranks(torch.stack(losses)) / world_size()
