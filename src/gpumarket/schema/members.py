"""The JSON of a private market: its invites, members and memberships. And of the name that a seller chooses."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Required

from typing_extensions import TypedDict

from gpumarket.records import bounds
from gpumarket.records.spreadsheet import as_text
from gpumarket.schema.fields import Amount, Body, Field, Instant, Text, Usd, whole

MAX_USES = 2000
MAX_NAMES = 1000  # In one list.

_QUOTA = whole("The most cards that it may rent at one time.", 0, bounds.MAX_QUOTA)
_CAP = Field(_QUOTA.about, wanted="a number of cards, or null for no cap", ge=0, le=bounds.MAX_QUOTA)


class MembershipJson(TypedDict):
    state: str  # operator, member, revoked or none.
    operator: str
    name: str | None
    max_cards: int | None
    expires_at: Instant | None
    trouble: str | None
    warning: str | None  # It is about to lapse, or has, since the operator does not answer.


class MemberJson(TypedDict):
    name: str
    state: str  # invited, expired, member or revoked.
    key: str | None
    cards: int  # That it rents now, as its sellers report.
    max_cards: int | None
    credit_usd: Usd
    credited: bool
    # Null until it has joined, and while the hub does not answer.
    balance_usd: Usd | None
    held_usd: Usd | None
    earned_usd: Usd | None  # After the hub's fee.
    spent_usd: Usd | None
    cashed_out_usd: Usd | None
    cards_on_sale: int
    cards_rented_out: int
    gpus: list[str]
    last_seen_at: Instant | None
    online: bool
    sells_as: str | None
    invite: str | None  # The name of the shared invite by which it joined.


def member_rows(members: Iterable[MemberJson]) -> Iterator[Iterable[object]]:
    """For a spreadsheet, with the headings first."""
    yield MemberJson.__annotations__
    for member in members:
        names = {field: as_text(member[field]) for field in ("name", "sells_as", "invite")}
        yield {**member, **names, "gpus": ", ".join(member["gpus"])}.values()


class EntranceJson(TypedDict):
    """What an invite tells a newcomer to dial."""

    market: str
    peers: list[str]
    hub: str | None


class InviteJson(EntranceJson):
    invite: str
    link: str
    app_link: str
    qr: list[str] | None  # The link's rows of modules, with 1 for dark and no border. Null in a list.
    member: MemberJson | None
    name: str | None
    state: str  # open, used, expired or revoked.
    uses: int | None  # Null in an open market.
    used: int
    expires_at: Instant | None
    credit_usd: Usd
    max_cards: int | None


class SkippedJson(TypedDict):
    name: str
    why: str


class InviteListJson(TypedDict):
    invites: list[InviteJson]
    skipped: list[SkippedJson]


class NameJson(TypedDict):
    name: str | None
    member: str | None  # What the operator of its market calls it.


class CapJson(Body):
    max_cards: Annotated[int | None, _CAP]


class RenameJson(Body):
    name: Annotated[Text, Field("Its new name.")]


class NameOrderJson(Body):
    name: Annotated[Text | None, Field("The name to sell under, or null for none.")]


class CreditJson(Body):
    usd: Annotated[Amount, Field("How much to add to its balance.")]


class InviteTermsJson(Body, total=False):
    credit: Annotated[Amount | None, Field("A starting balance at this home's hub.")]
    max_cards: Annotated[int | None, _QUOTA]
    expires_ms: Annotated[
        int | None, whole("For how long it can be used. 0 is for ever.", 0, bounds.MAX_TERM_MS)
    ]


class InviteOrderJson(InviteTermsJson, total=False):
    name: Annotated[Text | None, Field("Whom it is for.")]
    uses: Annotated[int | None, whole("How many nodes may share it.", 1, MAX_USES)]


class InviteListOrderJson(InviteTermsJson, total=False):
    names: Required[Annotated[list[Text], Field("Each gets an invite for one node.", max_length=MAX_NAMES)]]
