"""The blocking client of a node's JSON, which is what the commands print."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from gpumarket.client.routes import Routes, path_with
from gpumarket.client.transport.backend import Request, Stream, blocking
from gpumarket.client.transport.blocking import Blocking
from gpumarket.client.transport.caller import TIMEOUT_S, segment
from gpumarket.records.errors import CannotDo

if TYPE_CHECKING:
    from gpumarket.client.transport.websocket import Session

_LINK_BACK_WITHIN_MS = 60_000


class Client(Blocking, Routes):
    def each(self, name: str, **query: object) -> Iterator[Any]:
        """The items of one of the node's lists, with only a few in memory at a time."""
        return Stream(self.caller.each(path_with(name, **query)))

    @contextmanager
    def attending(self, job_id: str) -> Iterator[None]:
        """If this process dies before the job runs, the node cancels it. A node that cannot do that says no."""
        grace_ms = 0 if self.caller.address.home else _LINK_BACK_WITHIN_MS
        path = path_with(f"jobs/{segment(job_id)}/caller", grace_ms=grace_ms)
        with ExitStack() as stack:
            with suppress(CannotDo):
                response = blocking(self._backend.open(Request("PUT", path, {}, TIMEOUT_S)))
                stack.callback(lambda: blocking(response.hang_up()))
            yield

    def session(self, job_id: str, action: str, order: Mapping[str, object], kind: str = "jobs") -> "Session":
        from gpumarket.client.transport.websocket import Session

        return Session(self.caller.address, f"/v1/{kind}/{segment(job_id)}/{action}", order)
