"""The settlement service and its ledger."""
