"""The JSON of events."""

from typing_extensions import TypedDict

from gpumarket.schema.market import MatchJson

KINDS = ("ask", "bid", "lease", "job")


class AskJson(MatchJson):
    """An ask at its smallest size. `seller` and `offer_id` name it."""

    offer_id: str
    on_sale: bool


class ResetJson(TypedDict):
    """Events of these kinds were missed. All that is on sale or unfinished follows."""

    kinds: list[str]
