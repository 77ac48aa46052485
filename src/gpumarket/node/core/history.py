"""What the API may read of the stored past. It can change nothing."""

from gpumarket.store.pages import Listing
from gpumarket.store.store import Store


class History:
    def __init__(self, store: Store) -> None:
        self.lease, self.lease_number = store.leases.get, store.leases.number_of
        self.leases, self.bids, self.jobs = store.leases.pages, store.bids.pages, store.runs.pages
        self.order_of_job = store.runs.order_of
        self.member_with_code = store.members.with_code
        self.has_leases = store.leases.has_any
        self.ledger = store.ledger
        self.pools, self.pool_of_bid = store.pools, store.spending.of_pool
        self.cover, self.waiting_for_hubs = store.covers.get, store.covers.due_counts
        self.waiting_for_hooks = store.outbox.counts
        self.disk_trouble = store.trouble
        self.prices, self.changes = store.prices.history, store.changes

    def has_orders(self) -> bool:
        """Whether a bid or a job was ever placed."""
        return any(any(pages(Listing(limit=1))) for pages in (self.bids, self.jobs))
