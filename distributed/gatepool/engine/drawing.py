"""Where a captioner looked for each word, as one PNG for each input."""

import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from matplotlib.figure import Figure
from PIL import Image, ImageOps
from torch import Tensor

from gatepool.data.media.formats import IMAGE_SUFFIXES
from gatepool.data.media.image import read_image
from gatepool.errors import GatepoolError
from gatepool.storage import Location, local_copy, locate, replacing
from gatepool.tasks.base import Scored, Task
from gatepool.tasks.captioning import Describing

_SIDE, _COLUMNS = 224, 5


def draw_attention(folder: str | Path, task: Task, names: dict[int, str], scored: Scored) -> list[str]:
    """`names` has each row's number among all the inputs. Returns the files."""
    if not isinstance(task, Describing) or "attention" not in scored:
        raise GatepoolError("only a captioner with attention can draw where it looked")
    on_grid = [each.is_grid for each in task.schema.modalities.values()] == [True]
    return [
        _draw(locate(folder), number, name, words, weights, locate(name) if on_grid and Path(name).is_file() else None)
        for (number, name), words, weights in zip(
            names.items(), task.sentences(scored), scored["attention"], strict=True
        )
    ]


def _draw(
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
