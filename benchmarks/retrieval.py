"""Pair scores and their loss, forward and back, beside the baselines; and an evaluation of COCO 5K's size.

    python -m benchmarks.retrieval [--only scan loops evaluation]

Each result is checked against its baseline before it is timed. On a CPU, IMRAM's and SGRAF's batch is smaller.
"""

import argparse
import resource
import time
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F

import gatepool
from benchmarks.baselines import plain_loops, plain_scan
from benchmarks.baselines.plain_scan import MARGIN, REGIONS, WIDTH, WORDS
from benchmarks.recording import record
from gatepool.batch import Frames
from gatepool.bench.timing import seconds_each
from gatepool.config import ModelConfig
from gatepool.models.retrieval.attention import IterativeAttention, StackedAttention
from gatepool.models.retrieval.reasoning import AttentionFiltration, GraphReasoning
from gatepool.parallel import local_device
from gatepool.tasks.negatives import GlobalBatch, hardest_negatives

DEVICE = local_device()
ON_GPU = DEVICE.type == "cuda"
RESULTS = f"retrieval-{'gpu' if ON_GPU else 'cpu'}.json"
CONFIG = ModelConfig(width=WIDTH)


def compare(name, scorer, batch, baselines, goals):
    """A baseline maps regions, words and their mask to the loss, summed over the batch."""
    torch.manual_seed(0)
    with DEVICE:
        regions, words = (F.normalize(torch.randn(batch, n, WIDTH), dim=-1).requires_grad_() for n in (REGIONS, WORDS))
        lengths, counts, rows = (
            torch.randint(8, WORDS + 1, (batch,)),
            torch.full((batch,), REGIONS),
            torch.arange(batch),
        )
    items, captions = Frames(regions, counts), Frames(words, lengths)
    losses = {"gatepool": lambda: batch * hardest_negatives(scorer, GlobalBatch.of(items, captions, rows), MARGIN)}
    losses |= {mode: partial(loss, regions, words, captions.mask) for mode, loss in baselines.items()}

    def work(loss_of):
        with torch.autocast(DEVICE.type, torch.bfloat16, ON_GPU):
            loss = loss_of()
        torch.autograd.grad(loss, [regions, words, *scorer.parameters()])
        return loss.detach()

    result, expected = {"ms": {}, "peak_gib": {}}, work(losses["gatepool"])
    for mode, loss_of in losses.items():
        torch.testing.assert_close(work(loss_of), expected, rtol=1e-2 if ON_GPU else 1e-4, atol=0, check_dtype=False)
        if ON_GPU:
            torch.cuda.reset_peak_memory_stats()
        result["ms"][mode] = round(1e3 * seconds_each(partial(work, loss_of), DEVICE), 2)
        if ON_GPU:
            result["peak_gib"][mode] = torch.cuda.max_memory_allocated() / 2**30
    ratios = {mode: round(result["ms"][mode] / result["ms"]["gatepool"], 2) for mode in baselines}
    record(RESULTS, f"{name}, batch {batch}", result | {"ratios": ratios, "goals": goals})


def scan():
    modes = {mode: plain_scan.loss_function(mode) for mode in (["expert"] if ON_GPU else ["loop", "expert"])}
    for batch in (128, 512) if ON_GPU else (128,):
        compare("scan", StackedAttention(CONFIG), batch, modes, {"expert": 2} if ON_GPU else {"loop": 5})


def loops():
    models = {"imram": IterativeAttention, "sgr": GraphReasoning, "saf": AttentionFiltration}
    for name, kind in models.items():
        scorer = kind(CONFIG).to(DEVICE)
        loop = partial(plain_loops.looped_loss, partial(getattr(plain_loops, name), scorer))
        compare(name, scorer, 128 if ON_GPU else 32, {"loop": loop}, {"loop": 5} if ON_GPU else {})


def evaluation():
    """`gatepool eval` of SCAN, at its published width on a GPU. The features and words are random."""
    random = np.random.default_rng(0)
    samples = (
        {
            "image": random.integers(256, size=(REGIONS, 64), dtype=np.uint8),
            "caption": [" ".join(f"w{n}" for n in random.integers(500, size=random.integers(6, 16))) for _ in range(5)],
            "split": split,
        }
        for split, count in {"train": 200, "val": 8, "test": 5000}.items()
        for _ in range(count)
    )
    with TemporaryDirectory() as scratch:
        gatepool.pack(samples, f"{scratch}/data", workers=1)
        gatepool.train(
            "scan-flickr30k" if ON_GPU else "scan",
            stages=[{"steps": 1, "batch": 8}],
            data=f"{scratch}/data",
            out=f"{scratch}/run",
        )
        start = time.perf_counter()
        metrics = gatepool.evaluate(f"{scratch}/run", split="test")
    result = {"seconds": round(time.perf_counter() - start, 1), "rsum": metrics["rsum"], "rsum_1k": metrics["rsum_1k"]}
    result["peak_host_gib"] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 2)
    record(
        RESULTS,
        "5,000 images and 25,000 captions",
        result | ({"peak_gib": torch.cuda.max_memory_allocated() / 2**30} if ON_GPU else {}),
    )


def main() -> None:
    parts = {
        "evaluation": evaluation,
        "scan": scan,
        "loops": loops,
    }  # The first has the process's peak memory to itself.
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
