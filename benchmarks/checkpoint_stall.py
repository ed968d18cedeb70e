"""How long a checkpoint of `gated-netvlad-yt8m` holds training up, and how long its write takes behind it.

python -m benchmarks.checkpoint_stall
"""

import statistics
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.recording import record
from gatepool.bench.synthetic import write_synthetic
from gatepool.config import load_config
from gatepool.data.loader import Loader
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.progress import Progress
from gatepool.engine.saver import Saver
from gatepool.engine.scoring import task_with
from gatepool.engine.stepper import Stepper
from gatepool.parallel import join_ranks, local_device
from gatepool.storage import walk

SAVES = 3


def main() -> None:
    join_ranks(even_alone=True)
    device, stalls, writes, pauses = local_device(), [], [], []
    with TemporaryDirectory() as scratch, closing(Saver(Checkpoints(Path(scratch)), lambda: None)) as saver:
        write_synthetic(Path(scratch), 16)
        config = load_config("gated-netvlad-yt8m", {"data": scratch, "out": scratch, "train.batch": 4})
        loader = Loader.for_training(scratch, None, config.input, device)
        stepper = Stepper(task_with(None, loader.schema, config, device), config.train, device)
        saver.reserve(stepper.weights().items(), stepper.update.moments())
        stepper.step([loader.read(next(loader.plans(0, 0, 4, 4)))], config.train.lr)
        saver.wait()
        for step in range(SAVES):
            start = time.perf_counter()
            saver.save(Progress(step=step), stepper.weights().items(), stepper.update.moments())
            stalls.append((last := time.perf_counter()) - start)
            while saver.check():  # Any hold on the interpreter's lock shows as a long sleep.
                time.sleep(0.001)
                pauses.append(time.perf_counter() - last)
                last = time.perf_counter()
            writes.append(last - start)
        size = sum(each.size for each in walk(max(Path(scratch, "checkpoints").iterdir())).values())
    result = {
        "gb": size / 1e9,
        "stall_s": max(stalls),
        "write_s": statistics.median(writes),
        "longest_pause_s": max(pauses),
    }
    record("checkpoint-stall.json", device.type, {name: round(value, 3) for name, value in result.items()})


if __name__ == "__main__":
    main()
