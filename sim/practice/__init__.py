"""A simulated market for trying a strategy: one buyer's real API, served on loopback, amid the usual people."""
