import logging
import shutil
from importlib.util import find_spec

from gatepool.errors import GatepoolError

log = logging.getLogger(__name__)


def meteor(candidates: list[list[str]], references: list[list[list[str]]]) -> dict[str, float]:
    """From METEOR 1.5's own program, or not at all: other formulas of that name are not comparable."""
    if not (find_spec("pycocoevalcap") and shutil.which("java")):
        log.info("METEOR needs Java and gatepool[meteor]")
        return {}
    from pycocoevalcap.meteor.meteor import Meteor

    scorer = Meteor()
    wanted = {number: list(map(" ".join, own)) for number, own in enumerate(references)}
    try:
        score, _ = scorer.compute_score(wanted, {number: [" ".join(words)] for number, words in enumerate(candidates)})
    except (OSError, ValueError) as error:
        scorer.lock.release()  # Or it would wait for itself as it is deleted.
        raise GatepoolError(f"METEOR's Java program failed; it needs 2 GB of memory ({error})") from error
    return {"meteor": 100 * score}
