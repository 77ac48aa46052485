"""What /v1/events sends: changes to the book, and to stored bids, leases and jobs."""
