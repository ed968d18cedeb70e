"""The largest inputs. Each is checked from a header, before the memory is taken."""

MOST_HOURS = 4
MOST_PIXELS = 2**27
"""In a picture. A 108-megapixel camera's fits."""
MOST_FRAME_PIXELS = 8192 * 4608
"""In a frame of video, of which a decoder holds several. 8K fits."""
MOST_SAMPLE_BYTES = 2 * 2**30
MOST_TEXT_BYTES = 2**20


def check_duration(seconds: float) -> None:
    if seconds > MOST_HOURS * 3600:
        raise ValueError(f"it lasts {seconds / 3600:,.1f} hours, past the limit of {MOST_HOURS}")


def check_pixels(width: float, height: float, *, most: int = MOST_PIXELS) -> None:
    if width * height > most:
        raise ValueError(f"it is {width:,.0f} x {height:,.0f} pixels, past the limit of {most / 1e6:.0f} million")


def check_text(size: int) -> None:
    if size > MOST_TEXT_BYTES:
        raise ValueError(f"a text may have {MOST_TEXT_BYTES:,} bytes")


def check_bytes(size: float, advice: str = "cut it into parts") -> None:
    if size > MOST_SAMPLE_BYTES:
        limit = MOST_SAMPLE_BYTES // 2**30
        raise ValueError(f"it would take {size / 2**30:,.1f} GiB, past the limit of {limit} GiB a sample: {advice}")
