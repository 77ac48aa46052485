"""The owner's machine: detecting and pricing cards, and preempting leases when a card is wanted or unwell."""
