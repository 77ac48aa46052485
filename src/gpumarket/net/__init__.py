"""The network port on py-libp2p. No other package imports libp2p."""
