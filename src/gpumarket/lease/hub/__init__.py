"""The records that a node and its hub exchange: holds, receipts, statements and payouts."""
