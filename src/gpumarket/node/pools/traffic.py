"""What has become of an endpoint's requests since the node started."""

from bisect import bisect_left
from collections import Counter, deque

BUCKETS_MS = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000)


class Traffic:
    """A request's latency is the time until its replica begins to answer."""

    def __init__(self) -> None:
        # By "2xx" and the like, "cut", "left", or the code of a refusal.
        self.outcomes: Counter[str] = Counter()
        self.resent = 0
        self.buckets = [0] * (len(BUCKETS_MS) + 1)
        self.total_ms = 0
        self._latest: deque[int] = deque(maxlen=1000)

    @property
    def errors(self) -> int:
        return sum(self.outcomes[name] for name in ("5xx", "cut", "queue_full", "no_replica", "replica_lost"))

    def note_latency(self, took_ms: int) -> None:
        self.buckets[bisect_left(BUCKETS_MS, took_ms)] += 1
        self.total_ms += took_ms
        self._latest.append(took_ms)

    def latency_ms(self, share: float) -> int | None:
        return sorted(self._latest)[int(share * len(self._latest))] if self._latest else None
