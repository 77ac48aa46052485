"""One of the API's WebSockets."""

import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from websockets.exceptions import ConnectionClosed, ConnectionClosedOK, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.caller import raise_problem
from gpumarket.records.errors import BadInput, CannotDo

_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Session:
    def __init__(self, address: Address, path: str, order: Mapping[str, object]) -> None:
        self._name = address.name
        try:
            # No pings: a node that is held up by a slow seller is not gone. TCP notices one that is.
            self._socket = connect(
                "ws" + address.url.removeprefix("http") + path,
                additional_headers=address.headers,
                proxy=None,
                compression=None,
                ping_interval=None,
                close_timeout=1,
            ).__enter__()
        except InvalidStatus as error:
            raise_problem(address, error.response.status_code, bytes(error.response.body))
        except (OSError, WebSocketException) as error:
            raise address.not_reached(error) from None
        self._socket.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE.keys() & vars(socket):
            with suppress(OSError):  # Python may name one that the system lacks.
                self._socket.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
        self.send(order)

    def send(self, message: bytes | Mapping[str, object]) -> bool:
        """Whether it is still open. Reading says why not."""
        try:
            self._socket.send(message if isinstance(message, bytes) else json.dumps(message))
        except ConnectionClosed:
            return False
        return True

    def receive(self, timeout_s: float | None = None) -> Any:
        """Bytes, a JSON object, or None if nothing came in time. An error is raised, and so is the end."""
        try:
            message = self._socket.recv(timeout_s)
        except TimeoutError:
            return None
        except ConnectionClosed as error:
            kind = _Closed if isinstance(error, ConnectionClosedOK) else CannotDo
            raise kind("no_answer", f"{self._name} hung up. See its node.log.") from None
        found = message if isinstance(message, bytes) else json.loads(message)
        if isinstance(found, dict) and (code := found.get("code")):
            raise BadInput(found["detail"]) if code == "bad_input" else CannotDo(code, found["detail"])
        return found

    def __iter__(self) -> Iterator[Any]:
        """Until the node closes it."""
        try:
            while True:
                yield self.receive()
        except _Closed:
            return

    def close(self) -> None:
        self._socket.close()


class _Closed(CannotDo):
    """In good order."""
