"""The blocking client of a node's JSON, which is what the commands print."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from gpumarket.client.routes import Routes
from gpumarket.client.transport.blocking import Blocking
from gpumarket.client.transport.caller import segment

if TYPE_CHECKING:
    from gpumarket.client.transport.websocket import Session


class Client(Blocking, Routes):
    def session(self, job_id: str, action: str, order: Mapping[str, object]) -> "Session":
        from gpumarket.client.transport.websocket import Session

        return Session(self.caller.address, f"/v1/jobs/{segment(job_id)}/{action}", order)
