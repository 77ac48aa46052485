"""How much of something each peer may use. Keys are free, so strangers also share one limit between them."""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpumarket.ports.clock import Clock
from gpumarket.records.errors import TryLater

_STRANGERS = ""
_MAX_KEYS = 10_000


class RateLimit(NamedTuple):
    at_once: float
    per_second: float


class RateLimiter:
    """Owns a token bucket for each key, and one that all strangers share. It keeps a bounded number of keys."""

    def __init__(
        self, clock: Clock, is_known: Callable[[str], bool], each: RateLimit, strangers: RateLimit
    ) -> None:
        self._clock = clock
        self._is_known = is_known
        self._each = each
        self._strangers = strangers
        self._even_at_ms: dict[str, float] = {}  # When all that a key has used will have grown back.

    def wait_ms(self, key: str) -> float:
        """Until it may use more."""
        steady_ms = self._clock.steady_ms()
        waits = (
            self._even_at_ms.get(name, steady_ms) - steady_ms - 1000 * limit.at_once / limit.per_second
            for name, limit in self._limits_of(key)
        )
        return max(0, *waits)

    def charge(self, key: str, amount: float) -> None:
        steady_ms = self._clock.steady_ms()
        for name, limit in self._limits_of(key):
            begin_ms = max(steady_ms, self._even_at_ms.pop(name, steady_ms))
            self._even_at_ms[name] = begin_ms + 1000 * min(amount, 2 * limit.at_once) / limit.per_second
        if len(self._even_at_ms) > _MAX_KEYS:
            del self._even_at_ms[next(name for name in self._even_at_ms if name != _STRANGERS)]

    def take(self, key: str, amount: float, who: str) -> None:
        """Charges, or else raises `TryLater`. A refusal costs the key nothing."""
        if wait_ms := self.wait_ms(key):
            wait_s = math.ceil(wait_ms / 1000)
            raise TryLater("rate_limited", f"{who} has asked too much. Try again in {wait_s} s.", wait_s)
        self.charge(key, amount)

    def _limits_of(self, key: str) -> list[tuple[str, RateLimit]]:
        return [(key, self._each), *([] if self._is_known(key) else [(_STRANGERS, self._strangers)])]
