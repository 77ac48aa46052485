"""Serves an app with hypercorn, on the trio loop of its daemon."""

import logging
import math
import re
import socket
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any

import trio
from fastapi import FastAPI
from hypercorn.config import Config
from hypercorn.events import Event, RawData
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState
from hypercorn.utils import wrap_app
from trio.socket import SocketType
from typing_extensions import override

from gpumarket.records.errors import BadInput

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 200

_HEAD_OF_A_BODY = re.compile(rb"HTTP/1\.1 200 \r\ncontent-length: [1-9].{,512}\r\n\r\n", re.DOTALL)


def load_certificate(cert_file: str, key_file: str | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        tls.load_cert_chain(cert_file, key_file, password=b"")
    except OSError as error:
        cause = (
            "they must be a certificate and its key, in PEM"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise BadInput(f"{cert_file} and {key_file or 'the key in it'} cannot be used: {cause}.") from None
    return tls


def hang_up(scope: Mapping[str, Any]) -> None:
    """Close the connection of a request, even if it is stuck in a write. hypercorn lets nothing cancel those."""
    scope["state"]["socket"].close()


class _Connections:
    """Owns a port's connections. When it has its most, the one that has been idle longest makes room."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._open: set[SocketType] = set()
        self._idle: dict[SocketType, None] = {}

    def admit(self, sock: SocketType) -> bool:
        """Visitors to a public port must not use up the descriptors that leases need."""
        if len(self._open) >= self._most:
            if not self._idle:
                return False
            self.close(next(iter(self._idle)))
        self._open.add(sock)
        self.note(sock, is_idle=True)
        return True

    def note(self, sock: SocketType, *, is_idle: bool) -> None:
        self._idle.pop(sock, None)
        if is_idle and sock in self._open:
            self._idle[sock] = None

    def close(self, sock: SocketType) -> None:
        self._open.discard(sock)
        self._idle.pop(sock, None)
        sock.close()


class _IdleTimer:
    """In place of hypercorn's, which is a new task for each request, and outlives a caller that has hung up."""

    def __init__(self, connections: _Connections, sock: SocketType, idle_s: float) -> None:
        self.scope = trio.CancelScope()
        self._note = partial(connections.note, sock)
        self._idle_s = idle_s

    async def restart(self, *_: object) -> None:
        self.scope.deadline = trio.current_time() + self._idle_s
        self._note(is_idle=True)

    async def stop(self) -> None:
        self.scope.deadline = math.inf
        self._note(is_idle=False)


class _Server(TCPServer):
    idle_task: Any
    _head = b""

    @override
    async def protocol_send(self, event: Event) -> None:
        """An answer of a known length goes out with its head, in one packet. hypercorn writes three times."""
        if not isinstance(event, RawData):
            await super().protocol_send(event)
        elif not self._head and _HEAD_OF_A_BODY.fullmatch(event.data):
            self._head = event.data
        elif data := self._head + event.data:
            self._head = b""
            await super().protocol_send(RawData(data))

    @override
    async def _read_data(self) -> None:
        with self.idle_task.scope as idling:
            await super()._read_data()
        if idling.cancelled_caught:
            await self._initiate_server_close()


async def serve_app(
    app: FastAPI,
    listener: socket.socket,
    tls: ssl.SSLContext | None = None,
    most: int = MAX_CONNECTIONS,
    idle_s: float = 5,
) -> None:
    """Until it is cancelled. hypercorn's own loop ends, and the node with it, when one connection raises."""
    config, context = Config(), WorkerContext(None)
    config.errorlog = logging.getLogger("hypercorn.error")
    config.include_server_header = False
    wrapped = wrap_app(app, config.wsgi_max_body_size, "asgi")  # type: ignore[arg-type]
    connections = _Connections(most)

    async def serve_connection(stream: Any) -> None:
        if not connections.admit(sock := stream.socket):
            return

        async def close_when_cancelled() -> None:
            try:
                await trio.sleep_forever()
            finally:
                connections.close(sock)

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(close_when_cancelled)
                if tls:
                    stream = trio.SSLStream(stream, tls, server_side=True, https_compatible=True)
                server = _Server(wrapped, config, context, ConnectionState({"socket": sock}), stream)
                server.idle_task = _IdleTimer(connections, sock, idle_s)
                await server.run()
                nursery.cancel_scope.cancel()
        except Exception as error:
            log.debug("an HTTP connection failed: %r", error)

    await trio.serve_listeners(
        serve_connection, [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
    )
