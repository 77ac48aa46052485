"""What makes a POST with an Idempotency-Key safe to repeat. Each token has keys of its own, on each route."""

import hmac
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Annotated, NamedTuple
from weakref import WeakValueDictionary

import trio
from fastapi import Header, Request, Response
from nacl.secret import SecretBox

from gpumarket.api.access import F, secret_of, token_name_of
from gpumarket.records.errors import BadInput
from gpumarket.store.answers import Answer
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store
from gpumarket.web.bodies import MAX_BODY_BYTES, read_json

MAX_KEY_LENGTH = 255

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=MAX_KEY_LENGTH)]

_REMEMBERED = 4096  # Keys of calls that change nothing.
_PENDING = "gpumarket.pending"


class Repeat(Enum):
    """What a route does when it gets the same key again."""

    REPLAY = auto()  # The first answer is kept, and given again.
    RERUN = auto()  # It changes nothing that lasts, so it is simply done again.
    IN_ROUTE = auto()  # The route takes the key, and stores it with what it makes.


def on_repeat(how: Repeat) -> Callable[[F], F]:
    """Under a route's own decorator. Without it, a POST is `Repeat.REPLAY`."""

    def mark(endpoint: F) -> F:
        vars(endpoint)["repeat"] = how
        return endpoint

    return mark


class _Pending(NamedTuple):
    """A call whose answer has not been stored yet."""

    key: bytes
    asked: bytes
    box: SecretBox


class Idempotency:
    """Owns the stored answers. Calls with one key run one at a time, and must all be the same request."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._locks: WeakValueDictionary[bytes, trio.Lock] = WeakValueDictionary()
        self._seen: OrderedDict[bytes, bytes] = OrderedDict()

    async def answer(self, request: Request, handle: Callable[[Request], Awaitable[Response]]) -> Response:
        how = getattr(request.scope["endpoint"], "repeat", Repeat.REPLAY)
        if (typed := request.headers.get("idempotency-key")) is None:
            return await handle(request)
        if not 0 < len(typed) <= MAX_KEY_LENGTH:
            raise BadInput(f"Idempotency-Key must have 1 to {MAX_KEY_LENGTH} characters.")
        if how is Repeat.IN_ROUTE:
            return await handle(request)

        def derived(*parts: object) -> bytes:
            """Keyed by the caller's token, so the database alone decrypts no answer. Some hold secrets."""
            text = json.dumps([request.scope["path"], typed, *parts], sort_keys=True, default=repr)
            return hmac.digest(secret_of(request).encode(), text.encode(), "sha256")

        key, asked = derived("key"), derived("asked", await read_json(request, MAX_BODY_BYTES))
        if how is Repeat.RERUN:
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
            request.scope[_PENDING] = _Pending(key, asked, box)
            response = await handle(request)
            with suppress(StoreError):  # The call has succeeded, so it must not report an error.
                _store_answer(self.store, request, response)
            return response


def once(request: Request, act: Callable[[], Response]) -> Response:
    """For a route that would do harm if it ran twice. Its answer is kept in the transaction of what it does."""
    store: Store = request.app.state.idempotency.store
    with store.atomic():
        return _store_answer(store, request, act())


def _store_answer(store: Store, request: Request, response: Response) -> Response:
    if (pending := request.scope.pop(_PENDING, None)) and response.status_code == 200:
        sealed = bytes(pending.box.encrypt(bytes(response.body)))
        with store.atomic():
            store.answers.add(pending.key, token_name_of(request), Answer(pending.asked, sealed))
    return response


def _require_same(earlier: bytes, asked: bytes) -> None:
    if earlier != asked:
        raise BadInput("this Idempotency-Key was used for another request.", "idempotency_mismatch")
