import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import av
from PIL.Image import DecompressionBombError

from gatepool.errors import DamagedError

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
}
AUDIO_SUFFIXES = {".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav", ".wma"}
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@contextmanager
def reading(origin: object) -> Iterator[None]:
    """Turn a decoder's complaint into one line that names what was being read."""
    try:
        yield
    except (av.FFmpegError, OSError, ValueError, EOFError, zipfile.BadZipFile, DecompressionBombError) as error:
        raise DamagedError(f"{origin}: cannot be read: {getattr(error, 'strerror', None) or error}") from error
