"""The JSON of setting a node up while it runs."""

from typing import Annotated

from typing_extensions import TypedDict

from gpumarket.schema.fields import Body, Field, Usd, text


class JoinOrderJson(Body):
    invite: Annotated[str, text(8192), Field("An invite, or a link that holds one.")]


class JoinJson(TypedDict):
    state: str  # joining, joined, failed, or none if it has not been asked to since it started.
    market: str | None
    error: str | None


class InviteSummaryJson(TypedDict):
    market: str
    private: bool
    hub: str | None


class SetupJson(TypedDict):
    has_market: bool
    has_sold: bool
    has_bought: bool  # Or has tried to.
    started_by: str | None  # login, service, windows (the companion), or wsl (under WSL2, with no companion).
    notifications: bool
    time_zone: str  # In which an offer's hours are read.


class SetupChangeJson(Body, total=False):
    start_at_login: Annotated[bool, Field("Start the node when its owner logs in to the desktop.")]
    notifications: Annotated[bool, Field("Tell the desktop of what needs a person.")]


class FoundCardsJson(TypedDict):
    gpu: str
    cards: int
    vram_mb: int | None
    power_limit_w: int | None
    going_usd: Usd | None  # What others ask for one such card for an hour.


class HardwareJson(TypedDict):
    models: list[FoundCardsJson]
    fee_bps: int | None  # The hub's. None while that does not answer.
