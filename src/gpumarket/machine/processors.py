"""Which processors a job runs on. It is held to as many as it pays for, so that it counts them rightly."""

import os
import random
from collections import Counter
from collections.abc import Collection, Iterable


def choose(count: int, taken: Iterable[Collection[int]]) -> list[int]:
    """Those that the fewest other jobs have. Chance breaks a tie, since another node may share the machine."""
    load = Counter(processor for each in taken for processor in each)
    return sorted(os.sched_getaffinity(0), key=lambda processor: (load[processor], random.random()))[:count]
