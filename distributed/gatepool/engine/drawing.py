"""Where a captioner looked for each word, as one PNG for each input."""

import math
from collections.abc import Sequence
from pathlib import PurePosixPath

from matplotlib.figure import Figure
from PIL import Image, ImageOps
from torch import Tensor

from gatepool.data.media.formats import IMAGE_SUFFIXES
from gatepool.data.media.image import read_image
from gatepool.storage import Location, local_copy, replacing

_SIDE, _COLUMNS = 224, 5


def draw_attention(
    folder: Location, number: int, name: str, words: Sequence[str], weights: Tensor, picture: Location | None
) -> str:
    """Over the picture, if `weights` [words, regions] are on its grid, and otherwise as a chart."""
    weights, figure = weights[: len(words), : int(weights.any(0).nonzero().max()) + 1], Figure(layout="constrained")
    side = math.isqrt(weights.shape[1])
    if picture and picture.suffix.lower() in IMAGE_SUFFIXES and side**2 == weights.shape[1]:
        with local_copy(picture) as copy:
            crop = ImageOps.fit(read_image(copy, _SIDE), (_SIDE, _SIDE))
        rows, dark = math.ceil(len(words) / _COLUMNS), Image.eval(crop, lambda value: value // 5)
        figure.set_size_inches(2 * _COLUMNS, 2.2 * rows)
        for place, (word, own) in enumerate(zip(words, weights, strict=True), 1):
            light = Image.fromarray((255 * own / own.max()).byte().view(side, side).numpy()).resize(crop.size)
            axes = figure.add_subplot(rows, _COLUMNS, place)
            axes.imshow(Image.composite(crop, dark, light))
            axes.set_title(word, parse_math=False)
            axes.set_axis_off()
    else:
        axes = figure.add_subplot(xlabel="frame or region")
        figure.colorbar(axes.imshow(weights, aspect="auto"), label="attention")
        axes.set_yticks(range(len(words)), words, parse_math=False)
    # The number keeps inputs of one name apart.
    path = folder / f"{number:04d}-{PurePosixPath(name).stem[:100]}.png"
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png")
    return str(path)
