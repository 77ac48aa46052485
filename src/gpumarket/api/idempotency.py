"""What makes a POST with an Idempotency-Key safe to repeat. Each token has keys of its own, on each route."""

import hmac
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple
from weakref import WeakValueDictionary

import trio
from fastapi import Request, Response
from nacl.secret import SecretBox

from gpumarket.api.access import F, name_of, secret_of
from gpumarket.records.errors import BadInput
from gpumarket.store.answers import Answer
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store
from gpumarket.web.bodies import MAX_BODY_BYTES, read_json

MAX_KEY_LENGTH = 255

_REMEMBERED = 4096  # Keys of calls that change nothing.
_UNKEPT = "gpumarket.unkept"


class Repeat(Enum):
    REPLAYED = auto()  # The first answer is kept, and given again.
    AFRESH = auto()  # It changes nothing that lasts, so it is simply done again.
    BY_ITSELF = auto()  # The route takes the key, and stores it with what it makes.


def repeated(how: Repeat) -> Callable[[F], F]:
    """Under a route's own decorator. Without it, a POST is `REPLAYED`."""

    def mark(endpoint: F) -> F:
        vars(endpoint)["repeat"] = how
        return endpoint

    return mark


class _Unkept(NamedTuple):
    key: bytes
    asked: bytes
    box: SecretBox


class Repeats:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._locks: WeakValueDictionary[bytes, trio.Lock] = WeakValueDictionary()
        self._seen: OrderedDict[bytes, bytes] = OrderedDict()

    async def answer(self, request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
        how = getattr(request.scope["endpoint"], "repeat", Repeat.REPLAYED)
        if (typed := request.headers.get("idempotency-key")) is None:
            return await handle(request)
        if not 0 < len(typed) <= MAX_KEY_LENGTH:
            raise BadInput(f"Idempotency-Key must have 1 to {MAX_KEY_LENGTH} characters.")
        if how is Repeat.BY_ITSELF:
            return await handle(request)

        def derived(*parts: object) -> bytes:
            """From the caller's secret, so the database alone opens no answer. Some hold secrets themselves."""
            text = json.dumps([request.scope["path"], typed, *parts], sort_keys=True, default=repr)
            return hmac.digest(secret_of(request).encode(), text.encode(), "sha256")

        key, asked = derived("key"), derived("asked", await read_json(request, MAX_BODY_BYTES))
        if how is Repeat.AFRESH:
            _require_same(self._seen.get(key, asked), asked)
            response, self._seen[key] = await handle(request), asked
            if len(self._seen) > _REMEMBERED:
                self._seen.popitem(last=False)
            return response
        async with self._locks.setdefault(key, trio.Lock()):
            box = SecretBox(derived("box"))
            if earlier := self.store.answers.get(key):
                _require_same(earlier.asked, asked)
                return Response(box.decrypt(earlier.sealed), media_type="application/json")
            request.scope[_UNKEPT] = _Unkept(key, asked, box)
            response = await handle(request)
            with suppress(StoreError):  # It has been done, and must not be said to have failed.
                _kept(self.store, request, response)
            return response


def once(request: Request, act: Callable[[], Response]) -> Response:
    """For a route that would do harm if it ran twice. Its answer is kept in the transaction of what it does."""
    store: Store = request.app.state.repeats.store
    with store.atomic():
        return _kept(store, request, act())


def _kept(store: Store, request: Request, response: Response) -> Response:
    if (unkept := request.scope.pop(_UNKEPT, None)) and response.status_code == 200:
        sealed = bytes(unkept.box.encrypt(bytes(response.body)))
        with store.atomic():
            store.answers.add(unkept.key, name_of(request), Answer(unkept.asked, sealed))
    return response


def _require_same(earlier: bytes, asked: bytes) -> None:
    if earlier != asked:
        raise BadInput("this Idempotency-Key was used for another request.", "idempotency_mismatch")
