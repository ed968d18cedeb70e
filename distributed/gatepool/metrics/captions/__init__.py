"""Caption scores as pycocoevalcap defines them, times 100 as papers print them."""

from collections import defaultdict
from itertools import count

from gatepool.metrics.captions.ngrams import CiderD, bleu
from gatepool.metrics.captions.rouge import rouge_l

Words = list[str]


def caption_metrics(candidates: list[Words], references: list[list[Words]]) -> dict[str, float]:
    """Of a whole split at once, since neither BLEU nor CIDEr-D is a mean over its parts."""
    ids: dict[str, int] = defaultdict(count().__next__)
    said = [[ids[word] for word in words] for words in candidates]
    wanted = [[[ids[word] for word in words] for words in own] for own in references]
    scores = {
        "cider": CiderD(wanted).scores(said, range(len(said))).mean(),
        **{f"bleu{order}": value for order, value in enumerate(bleu(said, wanted), 1)},
        "rouge_l": sum(map(rouge_l, said, wanted)) / len(said),
    }
    return {name: 100 * float(value) for name, value in scores.items()}
