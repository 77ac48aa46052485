"""The JSON of bids."""

from typing_extensions import TypedDict

from gpumarket.schema.market import RentJson


class BidOrderJson(RentJson, total=False):
    """`budget` and `term_ms` are for all of its leases together. With an `image` it carries a job."""

    priority: int
    keep: bool
    expires_in_ms: int
    now: bool  # It is filled from the book as that stands, or not at all, and the answer waits for that.
    nodes: int
    same: list[str]
    command: list[str]
    env: dict[str, str]
    workdir: str
    entrypoint: str
    user: str
    inputs: str
    outputs: str
    exclude: list[str]
    gitignore: bool
    prepay_ms: int
    ports: list[int]


class BidChangeJson(TypedDict, total=False):
    """Null removes a limit."""

    max_price: str | None
    budget: str | None
    priority: int
    keep: bool
    expires_in_ms: int | None


class BidJson(TypedDict):
    id: str
    state: str  # open, filled, cancelled or expired.
    reason: str | None  # Why it waits, or why it is over.
    detail: str | None
    order: BidOrderJson
    leases: list[str]  # All that it has been filled with, oldest first.
    current: list[str]  # Those that it holds now, by rank.
    jobs: list[str]  # By rank.
    paid_usd: str
    created_at: str
    expires_at: str | None
    finished: bool  # It will rent no more, and holds no lease.
    token: str | None


class DailyJson(TypedDict):
    daily_usd: str | None


class BudgetJson(DailyJson):
    spent_usd: str  # Signed for in the last 24 hours.
