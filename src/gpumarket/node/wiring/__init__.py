"""Builds the parts of each role from the context, and starts their tasks. Nothing here decides anything."""
