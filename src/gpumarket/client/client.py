"""The blocking client of a node's JSON, which is what the commands print."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gpumarket.client.routes import Routes, path_with
from gpumarket.client.transport.backend import Stream
from gpumarket.client.transport.blocking import Blocking
from gpumarket.client.transport.caller import segment

if TYPE_CHECKING:
    from gpumarket.client.transport.websocket import Session


class Client(Blocking, Routes):
    def each(self, name: str, **query: object) -> Iterator[Any]:
        """The items of one of the node's lists, with only a few in memory at a time."""
        return Stream(self.caller.each(path_with(name, **query)))

    def session(self, job_id: str, action: str, order: Mapping[str, object]) -> "Session":
        from gpumarket.client.transport.websocket import Session

        return Session(self.caller.address, f"/v1/jobs/{segment(job_id)}/{action}", order)
