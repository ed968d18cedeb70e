"""Images and videos of the same classes, with a shift between them that transfer is known to be able to undo.

A class is a point, and an image is that point with noise. A frame is the same after a fixed shift towards one class
and a partial rotation, so each class's frames stay a cluster of their own, on the wrong side of the images' boundaries.
"""

import numpy as np

CLASSES, WIDTH = 4, 24


def samples(domain, counts, seed=0):
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    points = fixed.normal(size=(CLASSES, WIDTH))
    mixing = np.eye(WIDTH) + 0.5 * np.linalg.qr(fixed.normal(size=(WIDTH, WIDTH)))[0]
    offset = 1.2 * points[0] + 0.5 * fixed.normal(size=WIDTH)
    for split, count in counts.items():
        for number in range(count):
            point = points[number % CLASSES] + 0.4 * random.normal(size=WIDTH)
            frames = (point + 0.3 * random.normal(size=(random.integers(6, 17), WIDTH))) @ mixing + offset
            yield {domain: point if domain == "image" else frames, "label": f"class {number % CLASSES}", "split": split}
