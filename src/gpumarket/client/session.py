"""One of the API's WebSockets into a job."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from gpumarket.client.address import Address
from gpumarket.records.errors import BadInput, CannotDo, printable


class Session:
    def __init__(self, address: Address, path: str, order: Mapping[str, object]) -> None:
        try:
            # No pings: a node that is held up by a slow seller is not gone.
            self._socket = connect(
                "ws" + address.url.removeprefix("http") + path,
                additional_headers={"authorization": f"Bearer {address.token}"},
                proxy=None,
                compression=None,
                ping_interval=None,
            ).__enter__()
        except (OSError, WebSocketException) as error:
            if isinstance(error, InvalidStatus) and error.response.status_code in (401, 403):
                raise address.not_let_in() from None
            raise address.not_running(printable(str(error))) from None
        self.send(order)

    def send(self, message: bytes | Mapping[str, object]) -> None:
        with suppress(ConnectionClosed):  # Reading says why.
            self._socket.send(message if isinstance(message, bytes) else json.dumps(message))

    def __iter__(self) -> Iterator[Any]:
        """Bytes, or JSON objects. An error is raised."""
        try:
            for message in self._socket:
                found = message if isinstance(message, bytes) else json.loads(message)
                if isinstance(found, dict) and (code := found.get("code")):
                    raise (
                        BadInput(found["detail"]) if code == "bad_input" else CannotDo(code, found["detail"])
                    )
                yield found
        except ConnectionClosed:
            raise CannotDo("no_answer", "the node hung up. See its node.log.") from None

    def close(self) -> None:
        self._socket.close()
