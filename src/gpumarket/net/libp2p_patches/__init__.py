"""Subclasses that override py-libp2p, each beside its reason. They hold for the pinned release only."""
