"""The JSON of named tokens."""

from typing_extensions import TypedDict

from gpumarket.schema.fields import Instant, Usd


class TokenJson(TypedDict):
    name: str
    scopes: list[str]
    budget_usd: Usd | None  # Over its whole life.
    spent_usd: Usd
    left_usd: Usd | None  # Neither spent nor set aside for its running leases.
    max_cards: int | None
    cards: int  # That it holds now.
    created_at: Instant
    revoked: bool


class NewTokenJson(TokenJson):
    token: str  # The secret.
