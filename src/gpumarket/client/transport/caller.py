"""One call to a daemon: repeated over a lost connection, with its problem turned back into an error."""

import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, Literal, NoReturn, TypeVar
from urllib.parse import quote

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import Backend, Request, Response
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.jsontext import JSON_LINES, dump_json

T = TypeVar("T")
# Whether the caller of an order waits for it, so that nothing is bought once it hangs up, or has stopped waiting.
CallerState = Literal["waiting", "gone"]

TIMEOUT_S = 30.0
LOST = ("no_node", "no_answer")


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
        request = Request(method, path, headers, timeout_s, None if content is None else content.encode())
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
        request, unread = Request("GET", path, {"accept": JSON_LINES}, TIMEOUT_S), bytearray()
        response = await self.insist(partial(self.open, request))
        are_lines = response.content_type == JSON_LINES  # A node of 0.1.0 sends one value.
        try:
            async for chunk in response.chunks:
                unread += chunk
                while are_lines and (end := unread.find(b"\n")) >= 0:
                    yield json.loads(unread[:end], parse_float=Decimal)
                    del unread[: end + 1]
        finally:
            await response.hang_up()
        whole = [] if are_lines else json.loads(unread, parse_float=Decimal)
        for item in whole if isinstance(whole, list) else [whole]:
            yield item

    async def open(self, request: Request) -> Response:
        """A refusal is raised. Otherwise the caller hangs up."""
        response = await self.backend.open(request)
        if _is_success(response.status):
            return response
        try:
            content = b"".join([chunk async for chunk in response.chunks])
        finally:
            await response.hang_up()
        return raise_problem(self.address, response.status, content)

    async def _exchange(self, request: Request) -> Any:
        status, content = await self.backend.fetch(request)
        if _is_success(status):
            with suppress(ValueError):
                return json.loads(content, parse_float=Decimal)
        return raise_problem(self.address, status, content)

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


def _is_success(status: int) -> bool:
    return 200 <= status < 300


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
    return os.urandom(16).hex()


def segment(text: str) -> str:
    if not text:
        raise BadInput("the id is empty.")
    return quote(text, safe="", errors="replace").replace(".", "%2E")
