"""The settlement hook and its kinds. The names below are public: see docs/settlement.md."""

from gpumarket.lease.events import Event
from gpumarket.ports.settlement import Hook, Veto

__all__ = ["Event", "Hook", "Veto"]
