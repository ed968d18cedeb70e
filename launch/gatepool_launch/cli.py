"""The `gatepool` program: results on stdout, logs on stderr, and one line for an error."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tqdm import tqdm

from gatepool import GatepoolError, Stopped
from gatepool.errors import is_lost_peer
from gatepool_launch.commands import parse
from gatepool_launch.launchers.processes import end_with_parent, shell_status
from gatepool_launch.start_up import collect_rarely


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    collect_rarely()
    sys.path.append(str(Path.cwd()))  # For users' own classes, as under `python -m` and so under a launcher.
    first_rank = os.environ.get("RANK", "0") == "0"
    logger = logging.getLogger("gatepool")
    logger.handlers = [_AboveProgressBar()]
    logger.setLevel(logging.INFO if first_rank else logging.ERROR)
    if "TORCHELASTIC_RUN_ID" in os.environ:
        end_with_parent()  # torchrun's ranks would outlive a torchrun that is killed.
    try:
        # A launcher's first rank prints the result, so it needs the real stdout.
        with nullcontext() if options.launches else _stdout_to_stderr():
            result = options.run(options)
    except (GatepoolError, OSError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print("gatepool: error:", " ".join(str(cause).splitlines()), file=sys.stderr)
        return 1
    except RuntimeError as error:
        if not is_lost_peer(error):
            raise
        logger.warning("another rank has ended, so this one does")
        return 1
    except Stopped as stopped:
        return shell_status(-stopped.signal)
    except KeyboardInterrupt:
        print("gatepool: interrupted", file=sys.stderr)
        return 130
    if first_rank:
        text = json.dumps(result) if options.json else options.show(result)
        print(text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding))
    return int(result.get("ok") is False)


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = {logging.WARNING: "warning: ", logging.ERROR: "gatepool: error: "}.get(record.levelno, "")
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """DeepSpeed, gloo and DALI print to stdout, some of them from C++."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
