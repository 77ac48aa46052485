"""Answers that are lists of any length. They are made a page at a time, so the node goes on with its other work."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Annotated, Any, TypeVar

import trio
from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from gpumarket.records.jsontext import JSON_LINES, dump_json
from gpumarket.store.pages import PAGE_ROWS

T = TypeVar("T")

Limit = Annotated[int | None, Query(ge=1, le=2**53, description="Show only the newest N.")]
Before = Annotated[str | None, Query(description="Show only those that are older than the one with this id.")]
AS_LINES: dict[int | str, dict[str, Any]] = {200: {"content": {JSON_LINES: {"schema": {"type": "string"}}}}}

_PAGES_AT_ONCE = 2
# A sleep between pages. Another call needs dozens of turns of the event loop, and a checkpoint gives it only one.
_REST_S = 0.002


def in_pages(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[at : at + PAGE_ROWS] for at in range(0, len(items), PAGE_ROWS))


async def paced(request: Request, pages: Iterable[T]) -> AsyncIterator[T]:
    """All long lists take turns, so several of them delay other work no more than one."""
    turn: trio.StrictFIFOLock = request.app.state.list_turn
    rest = iter(pages)
    for page in islice(rest, _PAGES_AT_ONCE):
        yield page
    while True:
        async with turn:
            if not (taken := [*islice(rest, 1)]):
                return
            await trio.sleep(_REST_S)
        yield taken[0]


def answer_list(
    request: Request,
    pages: Iterable[Sequence[T]],
    show: Callable[[T], object],
    around: tuple[str, Callable[[], Mapping[str, object]]] | None = None,
) -> Response:
    """With `around`, the list is a field of an object. It gives that field's name, and last the other fields."""
    as_lines = JSON_LINES in request.headers.get("accept", "")

    def parts() -> Iterator[str]:
        text, comma = "" if as_lines else f'{{"{around[0]}":[' if around else "[", ""
        for page in pages:
            for item in map(dump_json, map(show, page)):
                text, comma = text + (f"{item}\n" if as_lines else comma + item), ","
            yield text
            text = ""
        if not as_lines:
            yield text + (f"],{dump_json(around[1]())[1:]}" if around else "]")
        elif around:
            yield f"{dump_json({around[0]: [], **around[1]()})}\n"

    rest, media_type = parts(), JSON_LINES if as_lines else "application/json"
    first = [*islice(rest, _PAGES_AT_ONCE + 1)]
    if len(first) <= _PAGES_AT_ONCE:
        return Response("".join(first), media_type=media_type)
    return StreamingResponse(paced(request, chain(["".join(first)], rest)), media_type=media_type)
