"""Which processors a job runs on. It is pinned to as many as it pays for, so that it sees the right count."""

import os
import random
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

_PROCESSORS = Path("/sys/devices/system/cpu")


def choose(count: int, taken: Iterable[Collection[int]]) -> list[int]:
    """Those that the fewest other jobs have, and among them those on the least busy cores.

    Chance breaks a tie, since another node may share the machine."""
    core = {processor: _core_of(processor) for processor in os.sched_getaffinity(0)}
    load = Counter(processor for each in taken for processor in each)
    core_load = Counter(core.get(processor) for processor in load.elements())
    left, chosen = random.sample(list(core), len(core)), list[int]()
    while left and len(chosen) < count:
        best = min(left, key=lambda processor: (load[processor], core_load[core[processor]]))
        core_load[core[best]] += 1
        left.remove(best)
        chosen.append(best)
    return chosen


def _core_of(processor: int) -> str:
    with suppress(OSError):
        return (_PROCESSORS / f"cpu{processor}/topology/thread_siblings_list").read_text()
    return str(processor)
