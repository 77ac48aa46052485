"""The jobs that this node orders: renting for them, sending inputs, retrying and fetching results."""
