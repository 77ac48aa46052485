"""The ports in memory, on virtual time: network, disk, chain, cards and sandbox."""
