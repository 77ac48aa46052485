"""The book as a public descriptor, at the two addresses where OpenServer's readers look."""

import hashlib
import html
import json

import trio
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse

from gpumarket.market.published import Top, top_of_book
from gpumarket.node.core.pacing import paced
from gpumarket.node.node import Node
from gpumarket.records.units import format_instant
from gpumarket.web.bodies import answer_errors_as_problems

PATHS = ("/.well-known/opengpu.json", "/.well-known/openserver.json")
_FRONT_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<link rel="openserver" href="{path}">
<title>{market}: GPUs for rent</title>
<h1>{market}</h1>
<p>This is a peer-to-peer market for GPUs, which runs on gpumarket. <a href="{path}">Its offers</a> are public.
<p>To rent one, install gpumarket, ask this market's operator for an invite, and run:
<pre>gpumarket up --join INVITE
gpumarket search
gpumarket rent --gpu MODEL --for 1h</pre>
"""
_REST = 10  # After making the descriptor, it is served as it is for this many times as long as that took.


class WellKnown:
    """Owns the latest descriptor, which it makes again only when the book has changed."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._lock = trio.Lock()
        self._version = -1
        self._fresh_until = 0.0
        self._top = Top([], 0, {})
        self._updated_ms: int | None = None
        self._offers = self._digest = b""

    def add_to(self, app: FastAPI) -> None:
        for path in PATHS:
            app.add_api_route(
                path, self.descriptor, methods=["GET"], responses={304: {"description": "As its ETag says."}}
            )
            app.add_api_route(path, self.descriptor, methods=["HEAD"], include_in_schema=False)
        app.add_api_route("/", self.front_page, methods=["GET", "HEAD"], include_in_schema=False)

    async def front_page(self) -> Response:
        """`provider.web`, to which a reader goes for an offer that has no `url`."""
        page = _FRONT_PAGE.format(market=html.escape(self._node.context.market), path=PATHS[1])
        return HTMLResponse(page, headers={"content-security-policy": "default-src 'none'"})

    def public_app(self) -> FastAPI:
        """An app with nothing else on it."""
        app = FastAPI(openapi_url=None)
        answer_errors_as_problems(app)
        self.add_to(app)
        return app

    async def descriptor(self, request: Request) -> Response:
        """The book as an OpenServer descriptor, or its top if it is large. It needs no token."""
        await self._refresh()
        top, market = self._top, self._node.context.market
        # One known reader drops a file that is not served from the host of `provider.web`.
        scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
        head: dict[str, object] = {
            "provider": {"name": market, "web": f"{scheme}://{request.headers.get('host', '')[:256]}"},
            "updated": self._updated_ms and format_instant(self._updated_ms),
            "gpumarket": {"market": market, "asks": top.out_of, "complete": len(top.offers) == top.out_of},
        }
        if len(top.offers) < top.out_of:
            head["description"] = (
                f"The top of the book: each card's cheapest, {len(top.offers)} of {top.out_of} offers."
            )
        start = json.dumps(head).encode()[:-1]
        etag = f'"{hashlib.sha256(start + self._digest).hexdigest()[:32]}"'
        headers = {"etag": etag, "cache-control": "no-cache", "x-content-type-options": "nosniff"}
        known = [
            tag.strip().removeprefix("W/") for tag in request.headers.get("if-none-match", "").split(",")
        ]
        if etag in known or "*" in known:
            return Response(status_code=304, headers=headers)
        return Response(b'%b, "offers": [%b]}' % (start, self._offers), 200, headers, "application/json")

    async def _refresh(self) -> None:
        book = self._node.book
        await self._node.light_mode.wake()
        async with self._lock:
            await paced(book.sweep(self._node.context.clock.now_ms()))
            if book.version == self._version or (began := trio.current_time()) < self._fresh_until:
                return
            version, before = book.version, self._top
            self._top = await paced(top_of_book(book, before, book.seniority().is_fresh))
            if self._top[:2] != before[:2]:  # Also when an offer has gone, or a reader would skip the file.
                self._updated_ms = max(self._node.context.clock.now_ms(), (self._updated_ms or 0) + 1)
            self._version, self._offers = version, ",\n".join(self._top.offers).encode()
            self._digest = hashlib.sha256(self._offers).digest()
            # So that strangers cannot keep a node busy with a large book.
            if self._top.out_of > len(self._top.offers):
                self._fresh_until = began + _REST * (trio.current_time() - began)
