"""Routes for named tokens."""

from dataclasses import replace

from fastapi import APIRouter, Request, Response

from gpumarket.api.access import caller_of, open_to_all
from gpumarket.api.idempotency import kept
from gpumarket.lease.token import MAX_QUOTA, Scope, Token
from gpumarket.market.search.request import typed_amount
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion
from gpumarket.records.fields import Fields
from gpumarket.records.money import format_usd
from gpumarket.records.units import format_instant
from gpumarket.schema.tokens import NewTokenJson, TokenChangeJson, TokenJson, TokenOrderJson
from gpumarket.web.bodies import answer, read_body, takes


def add_token_routes(router: APIRouter, node: Node) -> None:
    tokens, store = node.tokens, node.context.store

    def shown(token: Token) -> TokenJson:
        return {
            "name": token.name,
            "scopes": [scope for scope in Scope if scope in token.scopes],
            "budget_usd": None if token.budget is None else format_usd(token.budget),
            "spent_usd": format_usd(token.paid),
            "left_usd": None if token.budget is None else format_usd(max(0, token.budget - token.claimed)),
            "max_cards": token.max_cards,
            "cards": store.spending.cards_of(token.name),
            "created_at": format_instant(token.created_ms),
            "revoked": token.revoked,
        }

    @router.post("/tokens", response_model=NewTokenJson, openapi_extra=takes(TokenOrderJson))
    async def create_token(request: Request) -> Response:
        """Make a named token. Only this answer holds its secret."""
        body = await read_body(request, TokenOrderJson)
        order = body.text("name"), _scopes(body), typed_amount(body, "budget"), _max_cards(body)
        with store.atomic():
            token, secret = tokens.create(*order)
            return kept(store, request, answer({**shown(token), "token": secret}))

    @router.get("/tokens", response_model=list[TokenJson])
    async def list_tokens() -> Response:
        """Every named token, revoked ones too, oldest first."""
        return answer([shown(token) for token in store.tokens.all()])

    @router.get("/tokens/{name}", response_model=TokenJson)
    async def one_token(name: str) -> Response:
        """One token, by its whole name."""
        return answer(shown(tokens.find(name)))

    @router.patch("/tokens/{name}", response_model=TokenJson, openapi_extra=takes(TokenChangeJson))
    async def change_token(name: str, request: Request) -> Response:
        """Change what is given, and leave the rest. A lower budget binds its running leases too."""
        body = await read_body(request, TokenChangeJson)
        token = tokens.find(name)
        changed = replace(
            token,
            scopes=_scopes(body) if "scopes" in body.raw else token.scopes,
            budget=typed_amount(body, "budget") if "budget" in body.raw else token.budget,
            max_cards=_max_cards(body) if "max_cards" in body.raw else token.max_cards,
        )
        return answer(shown(tokens.change(changed)))

    @router.delete("/tokens/{name}", response_model=TokenJson)
    async def revoke_token(name: str) -> Response:
        """Revoke a token for good. Its streams end, its bids and jobs are cancelled, and its leases released."""
        return answer(shown(await tokens.revoke(tokens.find(name))))

    @router.get("/token", response_model=TokenJson)
    @open_to_all
    async def own_token(request: Request) -> Response:
        """The named token that makes this call, and what it has left."""
        if (token := caller_of(request)) is None:
            raise CannotDo("not_found", "this is the owner's token, which has no name and no limits.")
        return answer(shown(token))


def _scopes(body: Fields) -> frozenset[Scope]:
    if not (names := body.texts("scopes", 8)):
        body.refuse("scopes", "a list of at least one of read, buy and sell")
    for name in names:
        if name not in list(Scope):
            raise BadInput(f"{quoted(name)} is not a scope: read, buy or sell.{suggestion(name, Scope)}")
    return frozenset(map(Scope, names))


def _max_cards(body: Fields) -> int | None:
    return body.integer("max_cards", 0, MAX_QUOTA) if "max_cards" in body else None
