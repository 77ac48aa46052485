"""The commands' backend, on `http.client`. Importing httpx would add half to the time of a command."""

import ssl
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection, IncompleteRead
from urllib.parse import urlsplit

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import BlockingBackend, Request, Response

_KEEP_FOR_S = 3.0  # A daemon hangs up on a connection that has been idle for 5.
_CHUNK_BYTES = 2**16


class StdlibBackend(BlockingBackend):
    """Threads may share it: each call has a connection to itself, and leaves it for the next."""

    def __init__(self, address: Address) -> None:
        super().__init__()
        self._address = address
        self._url = urlsplit(address.url)
        self._tls = address.tls_context()
        self._idle: deque[tuple[HTTPConnection, float]] = deque()  # Each with the time when it was left.

    async def fetch(self, request: Request) -> tuple[int, bytes]:
        connection = self._take(request)
        with self._using(connection), self._send(connection, request) as response:
            content = response.read()
        if not response.will_close:
            self._idle.append((connection, self.now_s()))
        return response.status, content

    async def open(self, request: Request) -> Response:
        async def chunks() -> AsyncGenerator[bytes, None]:
            with self._using(connection), response:
                while chunk := response.read1(_CHUNK_BYTES):
                    yield chunk
                if response.length:
                    raise IncompleteRead(b"", response.length)

        async def hang_up() -> None:
            response.close()
            connection.close()

        with self._using(connection := self._take(request)):
            response = self._send(connection, request)
        return Response(response.status, response.getheader("content-type"), chunks(), hang_up)

    def close(self) -> None:
        while kept := self._newest_idle():
            kept[0].close()

    def _newest_idle(self) -> tuple[HTTPConnection, float] | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _take(self, request: Request) -> HTTPConnection:
        while kept := self._newest_idle():
            connection, left_s = kept
            if self.now_s() - left_s < _KEEP_FOR_S and _is_open(connection):
                return connection
            connection.close()
        host, timeout_s = self._url.netloc, request.connect_within_s
        try:
            if self._tls:
                connection = HTTPSConnection(host, timeout=timeout_s, context=self._tls)
            else:
                connection = HTTPConnection(host, timeout=timeout_s)
            connection.connect()
        except (OSError, HTTPException, UnicodeError, OverflowError) as error:
            raise self._address.not_reached(error) from None
        return connection

    def _send(self, connection: HTTPConnection, request: Request) -> HTTPResponse:
        connection.sock.settimeout(request.timeout_s)
        headers = {**self._address.headers, **request.headers}
        pieces = None
        if content := request.content:  # The timeout is for each `sendall`, and a long body may take longer.
            headers["content-length"] = str(len(content))
            pieces = [content[at : at + _CHUNK_BYTES] for at in range(0, len(content), _CHUNK_BYTES)]
        with suppress(ConnectionError, ssl.SSLEOFError):  # It may have refused a long body, and said why.
            connection.request(request.method, self._url.path + request.path, pieces, headers)
        return connection.getresponse()

    @contextmanager
    def _using(self, connection: HTTPConnection) -> Iterator[None]:
        """On Ctrl-C too it hangs up, which tells the node that nobody waits for the order."""
        try:
            yield
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | HTTPException):
                raise self._address.no_answer(is_late=isinstance(error, TimeoutError)) from None
            raise


def _is_open(idle: HTTPConnection) -> bool:
    idle.sock.setblocking(False)
    try:
        idle.sock.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return False
