"""Serves the dashboard's files, and lets its page in."""

from importlib.resources import files
from pathlib import PurePath
from typing import Annotated

from fastapi import APIRouter, FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from gpumarket.api.idempotency import Repeat, on_repeat
from gpumarket.api.page_access import PageAccess
from gpumarket.records.fields import Fields
from gpumarket.schema.status import TicketJson
from gpumarket.web.bodies import answer, read_json

_Manage = Annotated[bool, Query(description="It may change settings too, and approve one withdrawal.")]
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def add_dashboard(app: FastAPI, router: APIRouter, url: str, access: PageAccess) -> None:
    @router.post("/tickets", response_model=TicketJson)
    @on_repeat(Repeat.RERUN)
    async def ticket(manage: _Manage = False) -> Response:
        """An address that opens the dashboard once, within two minutes, to look and to pause."""
        return answer({"url": f"{url}/ui/#{access.issue_ticket(manage)}"})

    @app.post("/ui/token", include_in_schema=False)
    async def trade(request: Request) -> Response:
        return answer(access.trade(Fields(await read_json(request, 1024)).text("ticket")))

    @app.get("/", include_in_schema=False)
    @app.get("/ui", include_in_schema=False)
    async def front_door() -> Response:
        return RedirectResponse("/ui/")

    @app.get("/ui/{name:path}", include_in_schema=False)
    async def page(name: str) -> Response:
        found = {file.name: file for file in (files("gpumarket.api") / "ui").iterdir()}.get(
            name or "index.html"
        )
        if found is None or not (kind := _TYPES.get(PurePath(found.name).suffix)):
            raise HTTPException(404, "the dashboard has no such file.")
        return Response(found.read_bytes(), media_type=kind, headers=_HEADERS)
