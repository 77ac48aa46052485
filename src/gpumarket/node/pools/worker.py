"""One worker of a pool: a bid, its job, and the tunnel by which that is watched and reached."""

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from enum import StrEnum
from functools import partial

import h11
import trio
from attrs import define

from gpumarket.jobs.relay import together
from gpumarket.jobs.tunnel import Tunnel
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.pool import Settings
from gpumarket.node.buyer_jobs.job_client import JobClient
from gpumarket.node.pools.http_peer import FAILED, Upstream
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.records.fields import Fields

UNHEARD_MS = 2500  # Five heartbeats. It gets no more work.
MISSING_MS = 5000  # Its work goes to others, and it is replaced.
UNREACHED = (NoAnswer, CannotDo)

_PROBE_EVERY_MS, _FIRST_PROBES_EVERY_MS = 1000, 200
_PROBE_WITHIN_S = 3
_RECONNECT_MS = 500
_IDLE_FOR_MS = 4000  # Less than most servers keep a connection.
_LONGEST_STEP_MS = 1000
_STEADY_AFTER_MS = 30_000


class WorkerState(StrEnum):
    WAITING = "waiting"  # For a card.
    STARTING = "starting"
    READY = "ready"
    UNREADY = "unready"  # It has been ready, and its server or its seller does not answer.
    LEAVING = "leaving"


@define(eq=False, slots=False)
class Worker:
    """It is ready only while its seller is heard, its lease goes on and its server answers."""

    _clock: Clock
    _on_change: Callable[[], None]
    bid_id: str
    revision: int
    settings: Settings
    run: Run

    def __attrs_post_init__(self) -> None:
        self.created_ms = self._heard_ms = self._looked_ms = self._clock.steady_ms()
        self.client: JobClient | None = None  # From when its job runs.
        self.seller: str | None = None
        self.tunnel: Tunnel | None = None
        self.ending: str | None = None  # Of its lease.
        self.leaving_ms: int | None = None  # Since when.
        self.is_dismissed = False  # It leaves because the pool wants it to.
        self.busy = 0  # Requests in flight, or tasks.
        self.handled = 0
        self.was_used = False
        self.breaks = 0  # Of its tunnel, in a row, each soon after it was opened.
        self.ready_since_ms: int | None = None  # For the first time.
        # Time in which this node was itself frozen counts for neither.
        self.silent_ms = self.unanswered_ms = 0
        self.problem = ""  # Why its server is not ready.
        self.link = trio.CancelScope()
        self._connection = trio.CancelScope()
        self._answers = False
        self._idle: deque[tuple[int, Upstream]] = deque()

    @property
    def name(self) -> str:
        return self.run.id[:8]

    @property
    def is_ready(self) -> bool:
        is_heard = self._clock.steady_ms() - self._heard_ms < UNHEARD_MS
        return self._answers and is_heard and self.leaving_ms is None

    @property
    def is_missing(self) -> bool:
        return self.silent_ms >= MISSING_MS

    @property
    def state(self) -> WorkerState:
        if self.leaving_ms is not None:
            return WorkerState.LEAVING
        if self.ready_since_ms is not None:
            return WorkerState.READY if self.is_ready else WorkerState.UNREADY
        return WorkerState.STARTING if self.seller else WorkerState.WAITING

    def leave(self, ending: str | None = None) -> None:
        self.ending = self.ending or ending
        if self.leaving_ms is None:
            self.leaving_ms, self.is_dismissed = self._clock.steady_ms(), ending is None
            self._on_change()

    def look(self) -> None:
        """Several times a second."""
        now_ms = self._clock.steady_ms()
        step_ms, self._looked_ms = min(now_ms - self._looked_ms, _LONGEST_STEP_MS), now_ms
        if self.client:
            self.silent_ms += step_ms
            self.unanswered_ms = 0 if self._answers else self.unanswered_ms + step_ms
        if self.is_missing and self.tunnel:
            self._connection.cancel()
        while self._idle and now_ms - self._idle[0][0] > _IDLE_FOR_MS:
            self._idle.popleft()[1].close()

    async def keep_connected(self, use: "Callable[[Worker], Awaitable[None]]") -> None:
        """Until `link` is cancelled. `use` runs while there is a tunnel."""
        assert self.client
        with self.link:
            while True:
                began_ms, handled = self._clock.steady_ms(), self.handled
                try:
                    with trio.CancelScope() as self._connection, suppress(*UNREACHED, BadInput):
                        async with self.client.open("tunnel", drains=True) as wire:
                            self._hear(await wire.hear())
                            self.tunnel = Tunnel(wire, self._hear)
                            await together(self.tunnel.run, self._keep_probing, partial(use, self))
                finally:
                    was_of_use = (
                        self.handled > handled or self._clock.steady_ms() - began_ms > _STEADY_AFTER_MS
                    )
                    self.breaks = 0 if was_of_use else self.breaks + bool(self.tunnel)
                    self.tunnel, self._answers = None, False
                    self._idle.clear()
                    self._on_change()
                await self._clock.sleep(_RECONNECT_MS)

    async def connect(self, *, may_reuse: bool = False) -> Upstream:
        """To its server. If this raises one of `UNREACHED`, nothing has got there."""
        while may_reuse and self._idle:
            if (upstream := self._idle.pop()[1]).stream.is_quiet:
                return upstream
            upstream.close()
        try:
            if self.tunnel is None:
                raise NoAnswer("it is not connected")
            return Upstream(await self.tunnel.connect(self.settings.port or 0))
        except UNREACHED as error:
            self._answers, self.problem = False, str(error)
            raise

    def put_back(self, upstream: Upstream) -> None:
        if upstream.go_on() and upstream.stream.is_quiet and not upstream.http.trailing_data[0]:
            self._idle.append((self._clock.steady_ms(), upstream))
        else:
            upstream.close()

    async def has_outlived_its_answer(self) -> bool:
        """Whether its server still listens. That tells a crash from the end of an answer that has no length."""
        with suppress(*UNREACHED):
            (await self.connect()).close()
            return True
        return False

    def _hear(self, frame: Fields | int) -> None:
        was_ready, self._heard_ms, self.silent_ms = self.is_ready, self._clock.steady_ms(), 0
        if isinstance(frame, Fields) and "ending" in frame:
            self.leave(printable(frame.text("ending", 32)))
        elif self._answers and not was_ready:
            self._on_change()

    async def _keep_probing(self) -> None:
        while self.leaving_ms is None:
            problem = await self._probe() if self.settings.port else ""
            was_ready, self._answers, self.problem = self._answers, not problem, problem
            if self._answers and self.ready_since_ms is None:
                self.ready_since_ms = self._clock.steady_ms()
            if was_ready != self._answers:
                self._on_change()
            is_early = not self._answers and self.unanswered_ms < 10_000
            await self._clock.sleep(_FIRST_PROBES_EVERY_MS if is_early else _PROBE_EVERY_MS)

    async def _probe(self) -> str:
        """What is wrong, if anything."""
        path = self.settings.ready
        headers = [("host", f"localhost:{self.settings.port}"), ("connection", "close")]
        try:
            with trio.move_on_after(_PROBE_WITHIN_S), closing(await self.connect()) as upstream:
                if path is None:
                    return ""
                await upstream.send(
                    h11.Request(method="GET", target=path, headers=headers), h11.EndOfMessage()
                )
                status = (await upstream.response()).status_code
                # A server that finds its reader gone prints a traceback.
                with trio.move_on_after(0.5), suppress(*FAILED):
                    while isinstance(await upstream.next(), h11.Data):
                        pass
                return "" if 200 <= status < 400 else f"{path} answers with {status}."
        except UNREACHED as error:
            return str(error)
        except FAILED:
            return f"port {self.settings.port} gives no HTTP answer."
        return f"{path or 'its port'} does not answer within {_PROBE_WITHIN_S} s."
