"""Serving HTTP, for the node's API and for the hub."""
