"""The lookup of frequent category levels that are one edit from a given level."""

import re
from collections.abc import Sequence

from oneclass_jax.relations.counting import UNSEEN

# A level that occurs n times can be a misspelling of one that occurs this many times n squared.
_MIN_COUNT_RATIO = 3
# Shorter codes, such as those of countries, are one edit apart by chance.
_MIN_LENGTH, _MAX_LENGTH = 4, 64
_MAX_INDEXED_LEVELS = 8192
_DIGIT = re.compile(r"\d")


class TypoIndex:
    """Finds an insertion, deletion, substitution or transposition, by comparing deletions.

    Args:
        levels: The levels, in descending order of frequency.
        counts: The number of rows of each.

    >>> index = TypoIndex(["phones", "room 1", "room 12"], [50, 50, 50])
    >>> [index.find_correction(level, 1) for level in ("phnes", "phoens", "room 13", "chairs")]
    [0, 0, -1, -1]
    """

    def __init__(self, levels: Sequence[str], counts: Sequence[int]) -> None:
        self._levels, self._counts = levels, counts
        self._indices: dict[str, int] = {}
        self._patterns: set[str] = set()
        for index, level in enumerate(levels[:_MAX_INDEXED_LEVELS]):
            if counts[index] >= _MIN_COUNT_RATIO and len(level) >= _MIN_LENGTH:
                self._patterns.add(_DIGIT.sub("0", level))
                for variant in _list_variants(level):
                    self._indices.setdefault(variant, index)

    def find_correction(self, level: str, count: int) -> int:
        """Return the index of what `level`, seen `count` times, misspells, or `UNSEEN`."""
        # Other digits in a usual pattern make another ID, and no misspelling.
        if _DIGIT.sub("0", level) in self._patterns and _DIGIT.search(level):
            return UNSEEN
        matches = {self._indices.get(variant, UNSEEN) for variant in _list_variants(level)}
        for index in sorted(matches - {UNSEEN}):
            is_frequent = self._counts[index] >= _MIN_COUNT_RATIO * count**2
            if is_frequent and _is_one_edit(level, self._levels[index]):
                return index
        return UNSEEN


def _is_one_edit(level: str, other: str) -> bool:
    """Return whether two levels that share a variant differ by one edit."""
    if len(level) != len(other):
        return True
    differences = [index for index in range(len(level)) if level[index] != other[index]]
    return bool(differences) and differences[-1] - differences[0] <= 1


def _list_variants(level: str) -> list[str]:
    if len(level) > _MAX_LENGTH:
        return []
    return [level, *(level[:index] + level[index + 1 :] for index in range(len(level)))]
