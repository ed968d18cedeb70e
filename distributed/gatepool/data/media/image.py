import warnings
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gatepool.data.media.limits import check_pixels

Picture = NDArray[np.uint8]
"""[height, width, 3], RGB."""


def read_image(source: Path | IO[bytes], short_side: int) -> Image.Image:
    """Upright, RGB, and no larger than asked."""
    with opened_image(source) as image:
        image.draft("RGB", (short_side, short_side))
        return upright(image, short_side)


def opened_image(source: Path | IO[bytes]) -> Image.Image:
    """Only its header has been read."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(source)
    check_pixels(*image.size)
    return image


def upright(image: Image.Image, short_side: int) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow would clip these to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB").resize(shrunk(*image.size, short_side))


def shrunk(width: float, height: float, short_side: int) -> tuple[int, int]:
    scale = min(1, short_side / min(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
