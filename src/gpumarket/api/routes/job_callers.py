"""The route that ties a job to the command that waits for it."""

from contextlib import suppress
from functools import partial
from typing import Annotated

import trio
from fastapi import APIRouter, HTTPException, Query, Request, Response
from starlette.types import Receive, Scope, Send

from gpumarket.api.access import caller_of, open_to
from gpumarket.api.disconnects import wait_for_disconnect
from gpumarket.lease.jobs.job import JobState
from gpumarket.lease.token import Scope as TokenScope
from gpumarket.node.node import Node
from gpumarket.store.database import StoreError

MAX_CALLERS = 32  # They must leave connections for other calls.
_HEARTBEAT_S = 15  # So that no proxy hangs up.
_HEADERS = [(b"content-type", b"text/plain"), (b"x-accel-buffering", b"no")]

_GraceMs = Annotated[int, Query(ge=0, le=600_000, description="A GET of the job within this time keeps it.")]
_ANSWER = {
    "description": "Empty lines, until the job has finished.",
    "content": {"text/plain": {"schema": {"type": "string"}}},
}


class JobCallers:
    """Cancels a job that does not run yet when its caller hangs up. One that runs has been bought, and goes on."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._count = 0
        self._missing: set[str] = set()  # Jobs whose callers may only have lost their connection.

    def note_poll(self, job_id: str) -> None:
        self._missing.discard(job_id)

    def add_to(self, router: APIRouter) -> None:
        @router.put("/jobs/{id}/caller", response_class=Response, responses={200: _ANSWER})
        @open_to(TokenScope.BUY)
        async def attend(id: str, request: Request, grace_ms: _GraceMs = 0) -> Response:
            """Keep this open while you wait for a job. If you hang up before the job runs, it is cancelled."""
            job_id = self._node.jobs.find(id, caller_of(request)).id
            if self._count >= MAX_CALLERS:
                raise HTTPException(429, f"a node watches {MAX_CALLERS} callers at a time.")
            return _Heartbeats(self, job_id, grace_ms)

    async def watch(self, job_id: str, grace_ms: int, receive: Receive, send: Send) -> None:
        async def beat() -> None:
            while job_id in self._node.jobs.runners:
                await send({"type": "http.response.body", "body": b"\n", "more_body": True})
                await trio.sleep(_HEARTBEAT_S)
            await send({"type": "http.response.body"})

        self._count += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            async with trio.open_nursery() as nursery:
                nursery.start_soon(beat)
                await wait_for_disconnect(receive)
                nursery.cancel_scope.cancel()
        finally:
            self._count -= 1
        if (runner := self._node.jobs.runners.get(job_id)) and runner.run.state is JobState.PENDING:
            self._missing.add(job_id)
            await trio.sleep(grace_ms / 1000)
            if job_id in self._missing and not runner.run.state.is_final:
                with suppress(StoreError):
                    runner.cancel()
            self._missing.discard(job_id)


class _Heartbeats(Response):
    def __init__(self, callers: JobCallers, job_id: str, grace_ms: int) -> None:
        super().__init__()
        self._watch = partial(callers.watch, job_id, grace_ms)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._watch(receive, send)
