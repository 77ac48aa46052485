"""One call to a daemon: repeated over a lost connection, with its problem turned back into an error."""

import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any, Literal, NoReturn, TypeVar
from urllib.parse import quote

import httpx

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import Backend
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.records.jsontext import JSON_LINES, dump_json

T = TypeVar("T")
# Whether the caller of an order waits for it, so that nothing is bought once it hangs up, or has stopped waiting.
CallerState = Literal["waiting", "gone"]

TIMEOUT_S = 30.0
LOST = ("no_node", "no_answer")

_CONNECT_WITHIN_S = 10.0


class Caller:
    def __init__(self, address: Address, backend: Backend, patience_s: float = 0) -> None:
        self.address = address
        self.backend = backend
        self._patience_s = patience_s
        self._was_there = False

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        key: str | None = None,
        timeout_s: float | None = TIMEOUT_S,
        state: CallerState | None = None,
    ) -> Any:
        headers = {"content-type": "application/json", **({"gpumarket-caller": state} if state else {})}
        if method == "POST":
            headers["idempotency-key"] = key or new_key()
        content = None if body is None else dump_json(body, ascii_only=True)
        timeout = httpx.Timeout(timeout_s, connect=min(timeout_s or TIMEOUT_S, _CONNECT_WITHIN_S))
        request = self.backend.http.build_request(
            method, path, content=content, headers=headers, timeout=timeout
        )

        may_have_arrived = False

        async def once() -> Any:
            nonlocal may_have_arrived
            try:
                return await self._exchange(request)
            except CannotDo as error:
                may_have_arrived |= error.code == "no_answer"
                if key and may_have_arrived and error.code == "no_node":
                    raise CannotDo("no_answer", f"{self.address.name} hung up, and is gone.") from None
                raise

        return await self.insist(once)

    async def each(self, path: str) -> AsyncIterator[Any]:
        """The items of a list, as they arrive. It raises `CannotDo` if the list is cut off."""

        async def begin() -> httpx.Response:
            with self.naming_the_loss():
                response = await backend.send(request, stream=True)
                if not response.is_success:
                    content = b"".join([chunk async for chunk in backend.chunks(response)])
                    raise_problem(self.address, response.status_code, content)
            return response

        backend, unread = self.backend, bytearray()
        request = backend.http.build_request("GET", path, headers={"accept": JSON_LINES}, timeout=TIMEOUT_S)
        response = await self.insist(begin)
        are_lines = response.headers.get("content-type") == JSON_LINES  # A node of 0.1.0 sends one value.
        try:
            with self.naming_the_loss():
                async for chunk in backend.chunks(response):
                    unread += chunk
                    while are_lines and (end := unread.find(b"\n")) >= 0:
                        yield json.loads(unread[:end], parse_float=Decimal)
                        del unread[: end + 1]
        finally:
            await backend.hang_up(response)
        whole = [] if are_lines else json.loads(unread, parse_float=Decimal)
        for item in whole if isinstance(whole, list) else [whole]:
            yield item

    async def _exchange(self, request: httpx.Request) -> Any:
        with self.naming_the_loss():
            response = await self.backend.send(request)
        if response.is_success:
            with suppress(ValueError):
                return json.loads(response.content, parse_float=Decimal)
        return raise_problem(self.address, response.status_code, response.content)

    async def insist(self, attempt: Callable[[], Awaitable[T]], passing: Collection[str] = LOST) -> T:
        """Outwaits a restart or a broken link, but not a daemon that was never there."""
        nap_s, until_s = 0.05, None
        while True:
            try:
                result = await attempt()
            except CannotDo as error:
                self._was_there |= error.code != "no_node"
                if until_s is None:
                    until_s = self.backend.now_s() + self._patience_s
                if error.code not in passing or not self._was_there or self.backend.now_s() >= until_s:
                    raise
            else:
                self._was_there = True
                return result
            await self.backend.sleep(nap_s := min(2 * nap_s, 2))

    @contextmanager
    def naming_the_loss(self) -> Iterator[None]:
        address = self.address
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise address.not_running(printable(str(error)) or "timed out") from None
        except httpx.RequestError as error:
            cause = "did not answer in time" if isinstance(error, httpx.TimeoutException) else "hung up"
            raise CannotDo("no_answer", f"{address.name} {cause}. See its {address.daemon}.log.") from None


def raise_problem(address: Address, status: int, content: bytes) -> NoReturn:
    try:
        problem = json.loads(content)
        code, detail = problem["code"], problem["detail"]
    except (ValueError, LookupError, TypeError):
        if status in (502, 503, 504):  # The proxy may have passed the request on.
            raise CannotDo("no_answer", f"a proxy got no answer from {address.name}.") from None
        raise address.not_running(f"something else does, with the status {status}") from None
    if status in (400, 413, 422):
        raise BadInput(detail, code)
    raise address.not_let_in() if code == "unauthorized" else CannotDo(code, detail)


def new_key() -> str:
    return secrets.token_hex(16)


def segment(text: str) -> str:
    if not text:
        raise BadInput("the id is empty.")
    return quote(text, safe="", errors="replace").replace(".", "%2E")
