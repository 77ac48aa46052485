"""Standing bids and groups: queueing them, filling them and seeing their leases through."""
