"""The bids that are not finished. As with a lease, a change is believed only once it is committed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gpumarket.lease.bid import Bid, Ending
from gpumarket.node.core.faults import INTERNAL, INTERNAL_DETAIL, Faults
from gpumarket.store.store import Store

FAILED = Ending(INTERNAL, INTERNAL_DETAIL)


class LiveBids:
    """Owns every write of a bid, and keeps the unfinished ones in memory."""

    def __init__(self, store: Store, faults: Faults) -> None:
        self._store = store
        self._faults = faults
        self._bids = {bid.id: bid for bid in store.bids.unfinished()}
        self.watchers: list[Callable[[Bid], None]] = []

    def __len__(self) -> int:
        return len(self._bids)

    def __iter__(self) -> Iterator[Bid]:
        return iter(list(self._bids.values()))

    def get(self, bid_id: str) -> Bid | None:
        return self._bids.get(bid_id)

    def latest(self, bid_id: str) -> Bid:
        """Finished or not."""
        bid = self._bids.get(bid_id) or self._store.bids.get(bid_id)
        assert bid, "no bid is ever deleted"
        return bid

    def commit(self, bid: Bid) -> Bid:
        with self._store.atomic():
            self._store.bids.save(bid)
        return self.believe(bid)

    def believe(self, bid: Bid) -> Bid:
        """For one that was saved in the same transaction as its leases or its jobs."""
        self._bids[bid.id] = bid
        if bid.finished:
            del self._bids[bid.id]
        try:
            for watcher in self.watchers:
                watcher(bid)
        except Exception as error:
            self._faults.stop(error)
        return bid

    def fail(self, bid_id: str) -> None:
        """One that has leases is first given the chance to end them in order."""
        if bid := self._bids.get(bid_id):
            self.commit(
                replace(bid, ending=FAILED) if bid.current and bid.ending != FAILED else bid.over(FAILED)
            )
