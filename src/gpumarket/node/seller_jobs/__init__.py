"""The jobs that this node runs for buyers."""
