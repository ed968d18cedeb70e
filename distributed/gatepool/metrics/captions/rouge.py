from collections import defaultdict
from collections.abc import Hashable, Sequence

_BETA = 1.2


def rouge_l(candidate: Sequence[Hashable], references: Sequence[Sequence[Hashable]]) -> float:
    """Precision and recall each take their own best reference."""
    places: dict[Hashable, int] = defaultdict(int)
    for place, word in enumerate(candidate):
        places[word] |= 1 << place
    everywhere = (1 << len(candidate)) - 1

    def longest_common(reference: Sequence[Hashable]) -> int:
        """A row of the usual table is the bits of one integer (Hyyrö, 2004)."""
        row = everywhere
        for word in reference:
            matches = row & places[word]
            row = ((row + matches) | (row - matches)) & everywhere
        return len(candidate) - row.bit_count()

    common = [(longest_common(each), len(each)) for each in references]
    if not (most := max(length for length, _ in common)):
        return 0
    precision, recall = most / len(candidate), max(length / max(1, whole) for length, whole in common)
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision)
