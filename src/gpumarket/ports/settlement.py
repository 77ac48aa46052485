"""The settlement hook. It may veto a lease before the seller signs, and gets every event afterwards."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from gpumarket.lease.events import Event


class Veto(Exception):
    """Raised by `Hook.authorise` to refuse a lease. The buyer is shown its message."""


class HookGone(Exception):
    """Its address wants no more events."""

    def __init__(self, address: str, message: str) -> None:
        super().__init__(message)
        self.address = address


class Hook(ABC):
    """A kind of settlement. Both calls run on the node's trio loop, so they must not block."""

    async def authorise(self, lease_id: str, record: Mapping[str, Any]) -> None:  # noqa: B027
        """Called on the seller, with the cards set aside and before it signs. It has 4 seconds."""

    @abstractmethod
    async def handle(self, event: Event) -> None:
        """Called at least once for each event, in order for each lease. Raise to have it again later."""

    def retry_after_s(self, failures: int) -> float:
        """How long to wait after an event has failed this many times in a row."""
        return min(60.0, 2.0 ** min(failures - 1, 6))
