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
    suspended: bool  # By a restore, until the owner resumes it.
    max_priority: int | None


class NewTokenJson(TokenJson):
    token: str  # The secret.
