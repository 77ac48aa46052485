"""Routes for named tokens."""

from dataclasses import replace

from fastapi import APIRouter, Request, Response

from gpumarket.api.access import caller_of, open_to_all
from gpumarket.api.idempotency import once
from gpumarket.api.lists import AS_LINES, answer_list, in_pages
from gpumarket.lease.token import Scope, Token
from gpumarket.node.node import Node
from gpumarket.records.errors import CannotDo
from gpumarket.records.money import format_usd, maybe_usd
from gpumarket.records.units import format_instant
from gpumarket.schema import views
from gpumarket.schema.settings import TokenChangeJson, TokenOrderJson
from gpumarket.schema.tokens import NewTokenJson, TokenJson
from gpumarket.web.bodies import answer


def add_token_routes(router: APIRouter, node: Node) -> None:
    tokens = node.tokens

    def shown(token: Token) -> TokenJson:
        return {
            "name": token.name,
            "scopes": [scope for scope in Scope if scope in token.scopes],
            "budget_usd": views.usd(token.budget),
            "spent_usd": format_usd(token.paid),
            "left_usd": None if token.budget is None else format_usd(max(0, token.budget - token.claimed)),
            "max_cards": token.max_cards,
            "cards": tokens.cards_of(token),
            "created_at": format_instant(token.created_ms),
            "revoked": token.revoked,
            "suspended": token.suspended,
            "max_priority": token.max_priority,
        }

    @router.post("/tokens", response_model=NewTokenJson)
    async def create_token(request: Request, body: TokenOrderJson) -> Response:
        """Make a named token. Only this answer holds its secret."""

        def create() -> Response:
            scopes, budget = frozenset(map(Scope, body["scopes"])), maybe_usd(body.get("budget"))
            token, secret = tokens.create(
                body["name"], scopes, budget, body.get("max_cards"), body.get("max_priority", 0)
            )
            return answer({**shown(token), "token": secret})

        return once(request, create)

    @router.get("/tokens", response_model=list[TokenJson], responses=AS_LINES)
    async def list_tokens(request: Request) -> Response:
        """Every named token, revoked ones too, oldest first."""
        return answer_list(request, in_pages(tokens.all()), shown)

    @router.get("/tokens/{name}", response_model=TokenJson)
    async def one_token(name: str) -> Response:
        """One token, by its whole name."""
        return answer(shown(tokens.find(name)))

    @router.patch("/tokens/{name}", response_model=TokenJson)
    async def change_token(name: str, body: TokenChangeJson) -> Response:
        """Change what is given, and leave the rest. A lower budget binds its running leases too."""
        token = tokens.find(name)
        changed = replace(
            token,
            scopes=frozenset(map(Scope, body.get("scopes") or token.scopes)),
            budget=maybe_usd(body.get("budget")) if "budget" in body else token.budget,
            max_cards=body.get("max_cards", token.max_cards),
            max_priority=body.get("max_priority", token.max_priority),
            suspended=token.suspended and not body.get("resume"),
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
