"""WebSockets into a job, each of which lasts as long as what it does: a copy, a forwarded port or a shell.

`copy` and `forward` use the node's own disk and loopback. `put`, `get` and `connect` leave those to the client.
"""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from gpumarket.api.access import caller_of, open_to, require_owner_for
from gpumarket.api.ranks import find_job
from gpumarket.api.sockets import Frames, copy_with_progress, take_order, until_one_ends, wait_for_close
from gpumarket.api.staging import staged_results
from gpumarket.jobs.folder import Folder, read_parts
from gpumarket.jobs.relay import BROKEN, WireStream, splice
from gpumarket.jobs.sending import send
from gpumarket.jobs.shell_stream import read_terminal
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.jobs.tunnel import Channel, carry
from gpumarket.jobs.wire import CHUNK_BYTES, Wire
from gpumarket.lease.jobs.idleness import Idleness
from gpumarket.lease.jobs.job import JobState
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.token import Scope
from gpumarket.node.buyer_jobs.job_client import PASSING, JobClient
from gpumarket.node.node import Node
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import NoAnswer, Stream
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import load_json
from gpumarket.schema.checks import read_command
from gpumarket.web.listening import bind

# Connections to one seller that has no tunnels. Further ones wait, so that logs and checkpoints still get streams.
MAX_FORWARDED = 32

_COPY_TRIES = 60
_STARTS_WITHIN_MS, _TRY_EVERY_MS = 30_000, 500
_BEAT_BYTES = 16  # A tunnel's heartbeat is at most this long, and does not count as traffic.


_Limiters = WeakValueDictionary[str, trio.Semaphore]  # By seller.


class _WatchedStream:
    """Keeps a job from counting as idle. Any input to a shell does. Programs poll ports, so there it takes volume."""

    def __init__(self, stream: Stream, idleness: Idleness, clock: Clock, *, is_typed: bool) -> None:
        self._stream = stream
        self._idleness = idleness
        self._clock = clock
        self._is_typed = is_typed
        self._note(0, is_use=is_typed)

    async def send(self, data: bytes) -> None:
        self._note(len(data), is_use=self._is_typed)
        await self._stream.send(data)

    async def receive(self) -> bytes:
        if len(data := await self._stream.receive()) > _BEAT_BYTES:
            self._note(len(data), is_use=False)
        return data

    def _note(self, size: int, *, is_use: bool) -> None:
        self._idleness.note_traffic(size, now_ms := self._clock.steady_ms())
        if is_use:
            self._idleness.note_use(now_ms)


class _Session:
    """One WebSocket. Each public method is an action that its path can name."""

    def __init__(self, node: Node, socket: WebSocket, job: str, forwarded: _Limiters) -> None:
        self._node = node
        self._jobs = node.jobs
        self._socket = socket
        run = find_job(node, socket, job, _rank_of(socket))
        # A bid with no job of its own leads to whichever is on its lease at the moment.
        named = [] if run.bid else node.bids.starting_with(job.strip().lower(), caller_of(socket))
        self._bid = named[0].id if named else None
        self._job = self._bid or run.id
        self._forwarded = forwarded

    async def copy(self, order: Fields) -> None:
        order.only(("local", "remote", "put"))
        require_owner_for(self._socket, order.raw, ["local"])
        local, remote, progress = Path(order.text("local", 4096)), order.text("remote", 4096), Progress()
        if not local.is_absolute() or "\0" in str(local):
            order.refuse("local", "an absolute path")

        async def move() -> None:
            for tries_left in reversed(range(_COPY_TRIES)):
                client = self._client()
                try:
                    await (
                        client.put(local, remote, progress)
                        if order.flag("put")
                        else client.get(remote, local, progress)
                    )
                    if remote.strip("/") == "out" and not order.flag("put"):
                        await self._jobs.note_fetched(self._run())
                    break
                except (NoAnswer, CannotDo) as error:
                    if not tries_left or (isinstance(error, CannotDo) and error.code not in PASSING):
                        raise
                await trio.sleep(1)

        await copy_with_progress(self._socket, move, progress)
        copied = {"files": progress.files, "bytes": progress.total, "moved": progress.moved}
        await self._socket.send_json({**copied, "left_out": progress.left_out})

    async def put(self, order: Fields) -> None:
        order.only(("remote", "name"))
        await self._pass_on("put", order, name=order.maybe("name", order.text))

    async def get(self, order: Fields) -> None:
        """From the seller, unless the node has staged the job's results."""
        order.only(["remote"])
        parts = read_parts(order.text("remote", 4096).lstrip("/"))
        if parts[:1] != ("out",) or not (results := staged_results(self._node, self._run())):
            return await self._pass_on("get", order)
        folder = Folder(results.parent, (results.name, *parts[1:]))
        with naming_the_file():
            await self._socket.send_json({"max_bytes": await trio.to_thread.run_sync(folder.size)})
        frames = Frames(self._socket)
        return await frames.while_connected(partial(send, Wire(frames), folder, Progress()))

    async def connect(self, order: Fields) -> None:
        """One connection to a port. Binary messages are its bytes, and an empty one ends its direction."""
        order.only(["port"])
        port, socket = order.integer("port", 1, 65_535), self._socket

        async def outward() -> None:
            while data := await socket.receive_bytes():
                await far.send_all(data)
            await far.send_eof()
            has_sent.set()
            await self._wait_for_close()

        async def inward() -> None:
            while data := await far.receive_some():
                await socket.send_bytes(bytes(data))
            await socket.send_bytes(b"")
            await has_sent.wait()

        has_sent = trio.Event()
        async with self._connect(port) as far:
            with suppress(*BROKEN):
                await until_one_ends(outward, inward)

    async def forward(self, order: Fields) -> None:
        order.only(("port", "local_port"))
        require_owner_for(self._socket, order.raw, ["local_port"])
        port = order.integer("port", 1, 65_535)

        async def pass_on(connection: trio.SocketStream) -> None:
            try:
                async with self._connect(port) as far:
                    await (carry(far, connection) if isinstance(far, Channel) else splice(far, connection))
            except (NoAnswer, *BROKEN):
                pass
            except CannotDo as error:
                with suppress(WebSocketDisconnect, RuntimeError):
                    await self._socket.send_json({"warning": str(error)})

        async def job_ends() -> None:
            while not self._is_over():
                await trio.sleep(1)

        if self._is_over():
            raise CannotDo("not_running", f"the job is {self._run().state}.")
        if "local_port" not in order:  # The client listens, and wants to know for how long.
            await self._socket.send_json({"port": port})
            await until_one_ends(job_ends, self._wait_for_close)
            return
        with await bind("127.0.0.1", order.integer("local_port", 0, 65_535)) as listener:
            await self._socket.send_json({"port": port, "local_port": listener.getsockname()[1]})
            listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
            await until_one_ends(
                partial(trio.serve_listeners, pass_on, listeners), job_ends, self._wait_for_close
            )

    async def exec(self, order: Fields) -> None:
        """Binary messages are its input, and an empty one the end of that. Output has its channel in front."""
        order.only(("command", "rows", "columns"))
        run, socket = self._run(), self._socket
        if run.state is not JobState.RUNNING:
            raise CannotDo("not_running", f"the job is {run.state}.")

        def size(fields: Fields) -> dict[str, int]:
            return (
                dict(zip(("rows", "columns"), read_terminal(fields), strict=True)) if "rows" in fields else {}
            )

        async def feed() -> None:
            while (message := await socket.receive())["type"] == "websocket.receive":
                if (data := message.get("bytes")) is None:
                    await wire.tell(**size(Fields(load_json(message["text"]))))
                else:
                    await _put_all(wire, data)

        async def show() -> None:
            while not isinstance(found := await wire.next(), Fields):
                await socket.send_bytes(found)
            await socket.send_json({"exit_code": found.integer("exitCode", 0, 255)})

        async with self._open("exec", command=list(read_command(order)), **size(order)) as wire:
            await until_one_ends(feed, show)

    def _run(self) -> Run:
        """A bid's id may lead to another job by now, which must be the caller's too."""
        return self._jobs.find(self._job, caller_of(self._socket))

    def _is_over(self) -> bool:
        return self._node.bids.find(self._bid).finished if self._bid else self._run().state.is_final

    def _client(self) -> JobClient:
        return self._jobs.client(self._run())

    @asynccontextmanager
    async def _connect(self, port: int) -> AsyncIterator[trio.abc.HalfCloseableStream]:
        """It waits for a rank that is still starting, since the client is already connected and would not retry."""
        clock = self._node.context.clock
        until_ms = clock.steady_ms() + _STARTS_WITHIN_MS
        async with AsyncExitStack() as stack:
            while True:
                try:
                    far = await stack.enter_async_context(self._connect_now(port))
                    break
                except CannotDo as error:
                    is_early = error.code in ("no_port", "not_running") and self._is_a_starting_rank()
                    if not is_early or clock.steady_ms() > until_ms:
                        raise
                await clock.sleep(_TRY_EVERY_MS)
            yield far

    def _is_a_starting_rank(self) -> bool:
        if (run := self._run()).order.nodes == 1 or run.state.is_final:
            return False
        age_ms = self._node.context.clock.now_ms() - run.events[-1].at_ms
        return run.state is JobState.PENDING or age_ms < _STARTS_WITHIN_MS

    @asynccontextmanager
    async def _connect_now(self, port: int) -> AsyncIterator[trio.abc.HalfCloseableStream]:
        client = self._jobs.client(run := self._run())
        if client.terms.trees:
            job, open_wire = (run.id, run.leases[-1]), partial(self._open, "tunnel")
            async with self._jobs.forwarding.connect(job, open_wire, port) as channel:
                yield channel
        else:
            limiter = self._forwarded.setdefault(client.seller, trio.Semaphore(MAX_FORWARDED))
            async with limiter, self._open("forward", port=port) as wire:
                await wire.hear()
                yield WireStream(wire)

    @asynccontextmanager
    async def _open(self, op: str, **more: object) -> AsyncIterator[Wire]:
        """A stream whose traffic keeps the job from counting as idle."""
        runner, clock = self._jobs.runners.get((run := self._run()).id), self._node.context.clock
        async with self._jobs.client(run).open(op, **more) as wire:
            if runner and runner.attempt and run.order.idle_ms:
                wire = Wire(
                    _WatchedStream(
                        wire.stream, runner.attempt.idleness, clock, is_typed=op not in ("forward", "tunnel")
                    )
                )
            yield wire

    async def _wait_for_close(self) -> None:
        await wait_for_close(self._socket)

    async def _pass_on(self, op: str, order: Fields, **more: object) -> None:
        async with self._open(op, path=order.text("remote", 4096), **more) as wire:
            await self._socket.send_json({"max_bytes": 2 * self._client().disk_bytes})
            await Frames(self._socket).join(wire.stream)


def _rank_of(socket: WebSocket) -> int | None:
    """Read here, since FastAPI would close the socket and not say why."""
    if (text := socket.query_params.get("rank")) is not None and not re.fullmatch("[0-9]{1,9}", text):
        raise BadInput(f"rank is {quoted(text)}, but must be a whole number from 0.")
    return None if text is None else int(text)


async def _put_all(wire: Wire, data: bytes) -> None:
    """Empty data is sent too, since it ends the input."""
    for at in range(0, len(data) or 1, CHUNK_BYTES):
        await wire.put(data[at : at + CHUNK_BYTES])


def add_job_sockets(router: APIRouter, node: Node) -> None:
    forwarded = _Limiters()

    @router.websocket("/jobs/{id}/{action}")
    @open_to(Scope.BUY)
    async def session(socket: WebSocket, id: str, action: str) -> None:
        if action in ("copy", "forward", "exec", "put", "get", "connect"):
            await take_order(
                socket, lambda order: getattr(_Session(node, socket, id, forwarded), action)(order)
            )
        else:
            await socket.close()
