"""Assignment of networks to a limited number of device slots."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class StepRange(NamedTuple):
    """The steps of one network from its current step up to, but excluding, `end_step`."""

    network_index: int
    end_step: int


def schedule_rounds(total_steps: Sequence[int], slot_count: int) -> list[list[StepRange]]:
    """Return rounds of at most `slot_count` step ranges that run in parallel.

    Each network's `total_steps` is split into as many ranges as are needed to fill every slot in
    every round: five networks on two slots take five half-length rounds instead of three full ones.

    >>> [list(map(tuple, ranges)) for ranges in schedule_rounds([10, 10, 10], slot_count=2)]
    [[(0, 5), (1, 5)], [(2, 5), (0, 10)], [(1, 10), (2, 10)]]
    """
    n_networks = len(total_steps)
    n_splits = slot_count // math.gcd(n_networks, slot_count) if n_networks > slot_count else 1
    ranges = [
        StepRange(network_index, math.ceil(n_steps * split / n_splits))
        for split in range(1, n_splits + 1)
        for network_index, n_steps in enumerate(total_steps)
    ]
    return [ranges[start : start + slot_count] for start in range(0, len(ranges), slot_count)]
