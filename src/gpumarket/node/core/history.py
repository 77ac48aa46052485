"""What the API may read of the stored past. It can change nothing."""

from gpumarket.store.store import Store


class History:
    def __init__(self, store: Store) -> None:
        self.lease, self.leases = store.leases.get, store.leases.newest
        self.totals, self.earnings_since = store.leases.totals, store.leases.earnings_since
        self.cover, self.waiting_for_hubs = store.covers.get, store.covers.due_counts
        self.waiting_for_hooks = store.outbox.counts
        self.prices, self.changes = store.prices.history, store.changes
