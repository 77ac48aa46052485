"""A peer-to-peer spot market for GPUs.

The public Python surface is `Hook`, `Event` and `Veto` in `gpumarket.settlement`. Every other name is
private and may change: programs use the command line, the HTTP API or the wire protocol.
"""
