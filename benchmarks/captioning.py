"""Beam search beside a loop over the images, and CIDEr-D beside pycocoevalcap's, on Flickr8k's features.

    python -m benchmarks.captioning WORK

WORK is where `benchmarks.flickr` has trained the captioners.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from pycocoevalcap.cider.cider import Cider

from benchmarks.baselines.plain_beam import beam_search_of_one
from benchmarks.recording import record
from gatepool.bench.timing import seconds_each
from gatepool.data.dataset import Dataset
from gatepool.data.words import words_of
from gatepool.engine.trained import Trained
from gatepool.metrics.captions.ngrams import CiderD
from gatepool.models.captioning.decoding import beam_search
from gatepool.parallel import local_device
from gatepool.schema import CAPTION, PAD

DEVICE = local_device()
RESULTS = f"captioning-{'gpu' if DEVICE.type == 'cuda' else 'cpu'}.json"
IMAGES, BEAM, STEPS = 128, 3, 20


def side_by_side(name, ours, theirs):
    ms, baseline = (1e3 * seconds_each(work, DEVICE, 1) for work in (ours, theirs))
    record(RESULTS, name, {"ms": round(ms, 2), "baseline_ms": round(baseline, 2), "ratio": round(baseline / ms, 1)})


@torch.no_grad()
def beams(run, split):
    trained = Trained(run)
    model = trained.task(DEVICE).model.eval()
    memory = model.remember(trained.loader(split, DEVICE).read((split.rows[:IMAGES], None)).inputs)

    def batched():
        return [[token for token in own if token != PAD] for own in beam_search(model, memory, STEPS, BEAM)[0].tolist()]

    def looped():
        return [beam_search_of_one(model, [each[n, None] for each in memory], STEPS, BEAM)[0] for n in range(IMAGES)]

    assert sum(map(list.__ne__, batched(), looped())) <= 1  # Rounding may turn a near tie.
    side_by_side(f"beam search, {run.name}", batched, looped)


def cider(split, images):
    """Five samples and a greedy sentence for each image. Ours has prepared the training set beforehand."""
    ids, texts = {}, split.index.texts(CAPTION, split.rows)
    references = [[[ids.setdefault(word, len(ids)) for word in words_of(text)] for text in own] for own in texts]
    items = np.arange(images).repeat(6)
    said = [references[item + place % 2][place % 5] for place, item in enumerate(items)]

    def spelt(sentences):
        return [" ".join(map(str, words)) for words in sentences]

    given = (
        {n: spelt(references[item]) for n, item in enumerate(items)},
        {n: spelt([own]) for n, own in enumerate(said)},
    )
    alone = CiderD([references[item] for item in items]).scores(said, range(len(said)))
    np.testing.assert_allclose(alone, Cider().compute_score(*given)[1], atol=1e-9)
    prepared = CiderD(references)
    side_by_side(
        f"CIDEr-D, {images} images", lambda: prepared.scores(said, items), lambda: Cider().compute_score(*given)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work
    dataset = Dataset(work / "features")
    for images in (10, 128):
        cider(dataset.split("train"), images)
    for name in ("mean-pool-lstm", "show-attend-tell", "aoanet"):
        beams(work / name, dataset.split("val"))


if __name__ == "__main__":
    main()
