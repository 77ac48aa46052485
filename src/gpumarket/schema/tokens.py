"""The JSON of named tokens."""

from typing import NotRequired

from typing_extensions import TypedDict


class TokenOrderJson(TypedDict):
    name: str
    scopes: list[str]  # read, buy or sell.
    budget: NotRequired[str]
    max_cards: NotRequired[int]


class TokenChangeJson(TypedDict, total=False):
    """Null removes a limit."""

    scopes: list[str]
    budget: str | None
    max_cards: int | None


class TokenJson(TypedDict):
    name: str
    scopes: list[str]
    budget_usd: str | None  # Over its whole life.
    spent_usd: str
    left_usd: str | None  # Neither spent nor set aside for its running leases.
    max_cards: int | None
    cards: int  # That it holds now.
    created_at: str
    revoked: bool


class NewTokenJson(TokenJson):
    token: str  # The secret.
