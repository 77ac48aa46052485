"""The hub over HTTP: one app for the public, and one for its operator."""

import base64
import json
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import trio
from fastapi import FastAPI, Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from gpumarket.hub.address_limits import AddressLimits
from gpumarket.hub.database import Unavailable
from gpumarket.hub.hub import Hub
from gpumarket.hub.join_page import add_join_page
from gpumarket.hub.treasury import Treasury
from gpumarket.lease.hub.payout import PAYER_HEADER, check_pass_request
from gpumarket.ports.hub import MAX_BATCH, Call
from gpumarket.records.bounds import MAX_NOTE
from gpumarket.records.errors import CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.keys import typed_key
from gpumarket.records.money import format_usd, read_usd, short_usd
from gpumarket.store.outbox import OutboxRows
from gpumarket.web.bodies import answer, answer_errors_as_problems, problem, read_json
from gpumarket.web.token import require_token

if TYPE_CHECKING:
    from gpumarket.hub.postgres.team import Team

MAX_BODY_BYTES = 2**21  # Enough for a full list of the largest claims.
MAX_BODY_VALUES = 20_000

_MALFORMED = ("bad_input", "forged", "overstated")


def public_app(hub: Hub, limits: AddressLimits) -> FastAPI:
    app, sql = _app(), hub.books.sql

    async def ask(call: Call, argument: object) -> object:
        return hub.answer(call, argument)

    def handler(call: Call) -> Callable[[Request], Awaitable[Response]]:
        async def handle(request: Request) -> Response:
            limits.admit(request, MAX_BODY_BYTES)
            argument: object = request.path_params.get("id")
            if request.method == "POST":
                argument = await read_json(request, MAX_BODY_BYTES, MAX_BODY_VALUES)
            if call is Call.REDEEM and isinstance(argument, list):
                limits.charge_claims(request, min(len(argument), MAX_BATCH))
            found = await sql.run(partial(ask, call, argument))
            if call is Call.SUMMARIES and isinstance(found, dict):
                limits.charge_claims(request, len(found))
            if call is Call.STANDINGS and isinstance(found, dict):  # A signature costs a tenth of a claim.
                limits.charge_claims(
                    request, sum(bool(each.get("statement")) for each in found.values()) // 10
                )
            if call is Call.REDEEM and isinstance(found, dict) and "code" in found:
                code, detail = found.pop("code"), found.pop("detail")
                return problem(400 if code in _MALFORMED else 409, code, detail, **found)
            return Response(json.dumps(found, separators=(",", ":")), media_type="application/json")

        return handle

    async def sell_pass(request: Request) -> Response:
        limits.admit(request, MAX_BODY_BYTES)
        treasury, query = _treasury(hub), Fields(dict(request.query_params))
        payer, amount = query.parsed("payer", typed_key), query.parsed("cap", read_usd)
        if amount < (least := hub.books.terms.least_transfer):
            raise CannotDo("too_small", f"this hub takes {short_usd(least)} or more.")
        url = f"{hub.books.terms.base}/passes?{request.url.query}"
        payment = request.headers.get("payment-signature") or request.headers.get("x-payment")
        if payment is None:
            return _payment_required(treasury.chain.demand(url, amount), url, amount)
        check_pass_request(payer, url, request.headers.get(PAYER_HEADER, ""))
        record = await sql.run(partial(treasury.deposit, payer, amount, payment))
        paid = record.fields.block("payment").raw
        settled = {
            "success": True,
            "transaction": paid["tx"],
            "network": paid["network"],
            "payer": paid["from"],
        }
        response = answer(record.to_json())
        response.headers["PAYMENT-RESPONSE"] = base64.b64encode(json.dumps(settled).encode()).decode()
        response.headers["cache-control"] = "no-store"
        return response

    async def stored_key() -> str | None:
        return hub.books.fact("key")

    async def health(request: Request) -> Response:
        """For a load balancer."""
        limits.admit(request, MAX_BODY_BYTES)
        return answer({"key": await sql.run(stored_key)})

    for call in Call:
        method, path = call.split()
        app.add_route(path, handler(call), [method])
    app.add_route("/passes", sell_pass, ["GET"])
    app.add_route("/health", health, ["GET"])
    add_join_page(app, limits)
    return app


def operator_app(hub: Hub, url: str, token: str, team: "Team | None" = None) -> FastAPI:
    """It has a listener of its own on loopback, so that no proxy in front of the hub can expose it."""
    app, books = _app(dependencies=[require_token(token, "the hub's hub.json")]), hub.books

    def waiting_on_trio(inner: ASGIApp) -> ASGIApp:
        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            await books.sql.run(partial(inner, scope, receive, send))

        return serve

    app.add_middleware(waiting_on_trio)

    @app.get("/status")
    async def status() -> Response:
        terms, treasury, cash_outs, events = books.terms, hub.treasury, 0, 0
        with suppress(Unavailable):  # Then the status says so, and does not wait for it again.
            if not (team and books.sql.trouble()):
                cash_outs = hub.cash_outs.count_waiting()
                events = sum(OutboxRows(books.sql).counts().values())
        return answer(
            {
                "url": url,
                "key": books.key,
                "pid": os.getpid(),
                "tasks": trio.lowlevel.current_statistics().tasks_living,
                "name": terms.name,
                "kind": terms.kind,
                "fee_bps": terms.fee_bps,
                "hold_ms": terms.hold_ms,
                "redeem_every_ms": terms.redeem_every_ms or None,
                "vault": terms.vault and terms.vault._asdict(),
                "frozen": books.frozen,
                "cash_out": None if terms.vault else terms.cash_out,
                "cash_outs_waiting": cash_outs,
                "chain_error": treasury and treasury.last_error,
                "events_waiting": events,
                "disk_error": None if team else books.sql.trouble(),
                "database": team and team.status(),
                "webhook_error": team.webhook_error if team else books.outbox and books.outbox.last_error,
            }
        )

    @app.post("/credits")
    async def credit(request: Request) -> Response:
        body = await _body(request)
        payer, amount = body.parsed("key", typed_key), body.parsed("usd", read_usd)
        return _granted(hub, hub.passes.credit(payer, amount, body.text("ref")).to_json())

    @app.post("/collections")
    async def collect(request: Request) -> Response:
        body = await _body(request)
        return _granted(hub, hub.passes.collect(body.parsed("key", typed_key), body.text("ref")).to_json())

    @app.get("/cash-outs")
    async def cash_outs(all: bool = False) -> Response:
        return answer(hub.cash_outs.listed(with_decided=all))

    @app.post("/decisions")
    async def decide(request: Request) -> Response:
        body = await _body(request)
        is_paid = body.choice("state", ("paid", "refused")) == "paid"
        reply = body.text("reply", MAX_NOTE) if "reply" in body else None
        return answer(hub.cash_outs.decide(body.text("id"), is_paid, reply))

    @app.post("/unfreeze")
    async def unfreeze() -> Response:
        treasury = _treasury(hub)
        await (team or treasury).unfreeze()
        return await status()

    return app


def _payment_required(header: str, url: str, amount: int) -> Response:
    """x402's clients read the header, and ippay's read the body, which is a problem as well."""
    offer, about = json.loads(base64.b64decode(header)), f"gpumarket pass: {format_usd(amount)} USD"
    resource = {"resource": url, "description": about, "mimeType": "application/json"}
    offer |= {
        "accepts": [each | resource for each in offer["accepts"]],
        "pass": {"capUsd": format_usd(amount)},
    }
    headers = {"PAYMENT-REQUIRED": header, "cache-control": "no-store", "content-type": "application/json"}
    return problem(402, "payment_required", "pay as `accepts` says.", headers, **offer)


def _granted(hub: Hub, record: dict[str, Any]) -> Response:
    balance = hub.payees.account(record["payer"])["balanceUsd"]
    return answer({"key": record["payer"], "usd": record["capUsd"], "balance_usd": balance, "record": record})


async def _body(request: Request) -> Fields:
    return Fields(await read_json(request, MAX_BODY_BYTES), "the body")


def _app(**options: Any) -> FastAPI:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None, **options)
    answer_errors_as_problems(app, "hub")
    return app


def _treasury(hub: Hub) -> Treasury:
    if hub.treasury is None:
        raise CannotDo("wrong_kind", "this is a credit hub. Its operator grants balances with `hub credit`.")
    return hub.treasury
