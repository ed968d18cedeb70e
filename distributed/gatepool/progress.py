import sys
from typing import Any

from tqdm import tqdm


def progress_bar(title: str, total: int, **options: Any) -> "tqdm[Any]":
    """A bar on stderr. In a log file it is redrawn only twice a minute."""
    return tqdm(desc=title, total=total, mininterval=0.2 if sys.stderr.isatty() else 30, **options)
