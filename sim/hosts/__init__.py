"""Simulated computers that run the real node and the real hub."""
