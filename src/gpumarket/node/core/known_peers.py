"""Whom this node knows. A fresh key is free, so whatever runs short goes first to keys with a history."""

from collections.abc import Callable

from gpumarket.lease.lease import Lease
from gpumarket.node.context import Context

KNOWN_AFTER_MS = 60_000  # Of paid time, as its buyer or its seller.


class KnownPeers:
    def __init__(self, world: Context) -> None:
        self._parties = world.store.parties
        self._regulars = self._parties.regulars(KNOWN_AFTER_MS) | {world.identity.key}
        self._paying: dict[str, set[str]] = {}
        self.is_vouched_for: Callable[[str], bool] = lambda _: False

    def knows(self, key: str) -> bool:
        return key in self._regulars or self.is_vouched_for(key)

    def deals_with(self, key: str) -> bool:
        """Also a stranger in a lease that is being paid for."""
        return key in self._paying or self.knows(key)

    def notice(self, _old: Lease | None, new: Lease) -> None:
        key = new.counterparty
        if new.ended:
            self._paying.get(key, set()).discard(new.id)
            if not self._paying.get(key, True):
                del self._paying[key]
        elif new.billed_ms:
            self._paying.setdefault(key, set()).add(new.id)
        if key not in self._regulars and new.paid and (new.ended or new.billed_ms >= KNOWN_AFTER_MS):
            self._regulars |= self._parties.regulars(KNOWN_AFTER_MS, key)
