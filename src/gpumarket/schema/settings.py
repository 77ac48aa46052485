"""The bodies that set a node up: what it sells, its budget, wallet and tokens."""

from typing import Annotated, Any, Literal, NotRequired

from gpumarket.records import bounds
from gpumarket.records.units import DAY_MS, HOUR_MS
from gpumarket.schema.fields import Amount, Body, Field, Json, Text, amount, text, whole

_Texts = list[Text] | None
_Name = Annotated[str, text(128)]
_Address = Annotated[
    str,
    text(256, r"^\s*0[xX][0-9a-fA-F]{40}\s*$"),
    Field("An EVM address. Mixed case is a checksum.", wanted="an EVM address: 0x and 40 hex digits"),
]
_Count = Annotated[int, whole("", 0)]
_Scopes = list[Literal["read", "buy", "sell"]]
_SCOPES = Field(
    "What it may do.", wanted="a list of at least one of read, buy and sell", min_length=1, max_length=8
)
_QUOTA = whole("The most cards that it may rent at one time.", 0, bounds.MAX_QUOTA)
_PRIORITY = whole("The highest priority that its bids count as. Default: 0.", -(10**6), 10**6)


class OfferChangeJson(Body, total=False):
    price: Annotated[str, amount("auto"), Field("USD an hour for one detected card, or auto.")]
    floor: Annotated[Amount, Field("The least that an automatic price may come to.")]
    electricity: Annotated[Amount | None, Field("USD for a kWh, which sets a floor.")]
    # When an offer is replaced, the next six keep their values unless they are given.
    hours: Annotated[_Texts, Field("When it is on sale, such as 22:00-08:00.", max_length=32)]
    playing: Annotated[_Texts, Field("Programs for which the cards are taken back.", max_length=64)]
    quiet_ms: Annotated[
        int | None, whole("How long a card must be unused before it is sold again.", 1000, DAY_MS)
    ]
    max_temp_c: Annotated[int, whole("Above this, a card is taken back.", 40, 110)]
    max_power_w: Annotated[int | None, whole("A cap on each card while it is leased. 0 is none.", 0, 5000)]
    only: Annotated[_Texts, Field("The only buyers, by key. An empty list is all.", max_length=256)]
    notice_ms: Annotated[int | None, whole("From a job's SIGTERM to its kill.", 0, bounds.MAX_NOTICE_MS)]
    job_disk_mb: Annotated[int | None, whole("What a job may write.", 1, 2**30)]
    bandwidth_mbps: Annotated[
        int | None,
        whole("Mbit/s each way between a job and its group. 0 is no cap.", 0, 10**6),
    ]


class SellJson(OfferChangeJson, total=False):
    offers: Annotated[
        Json | list[Any] | None,
        Field(
            "An offer, a list or a descriptor. If absent, cards are detected.", wanted="an object or a list"
        ),
    ]
    devices: Annotated[_Texts, Field("A CDI name for each declared card. Owner only.", max_length=1024)]
    gpu: Annotated[
        Annotated[list[_Name], Field(max_length=32)] | _Name | None,
        Field("Only these detected cards.", wanted="a card's name, or a list of up to 32"),
    ]
    voucher_every_ms: Annotated[int | None, whole("How often a buyer pays.", 100, HOUR_MS)]
    credit_window_ms: Annotated[
        int | None, whole("How long it serves unpaid: two vouchers or more.", 1000, DAY_MS)
    ]
    labels: Annotated[Json | None, Field("For buyers' rules to match.")]
    allow: Annotated[_Texts, Field("Keys that may run jobs, and pay in IOUs.", max_length=bounds.MAX_ALLOWED)]
    egress: Annotated[bool | None, Field("Jobs may reach the web. Owner only.")]
    images: Annotated[_Texts, Field("Only these, such as pytorch/*.", max_length=bounds.MAX_PATTERNS)]
    registries: Annotated[_Texts, Field("Private ones that jobs may pull from. Owner only.", max_length=32)]


class MeasuredJson(Body, total=False):
    labels: Annotated[dict[str, _Count] | None, Field("The standard network.* and storage.* labels.")]
    gflops: Annotated[dict[str, _Count] | None, Field("By a card's id.", max_length=1024)]


class DailyJson(Body):
    daily_usd: Annotated[
        Amount | None, Field("The most USD in any 24 hours.", wanted="an amount, or null for no limit")
    ]


class AddressJson(Body):
    address: _Address


class PayoutJson(Body):
    usd: Amount
    address: NotRequired[_Address]  # At a USDC hub.
    note: NotRequired[
        Annotated[str, text(bounds.MAX_NOTE), Field("At a credit hub: how its operator can pay you.")]
    ]


class AmountJson(Body, total=False):
    usd: Annotated[Amount | None, Field("How much to pay in. It must be above 0.")]


class TokenOrderJson(Body):
    name: Annotated[
        str,
        Field(
            "No other token may ever have had it.",
            wanted="a token's name: up to 64 letters, digits and '.-_'",
            pattern=f"^{bounds.TOKEN_NAME}$",
        ),
    ]
    scopes: Annotated[_Scopes, _SCOPES]
    budget: NotRequired[Annotated[Amount, Field("The most USD over its whole life.")]]
    max_cards: NotRequired[Annotated[int, _QUOTA]]
    max_priority: NotRequired[Annotated[int, _PRIORITY]]


class TokenChangeJson(Body, total=False):
    """Null removes a limit. It is refused for `scopes`."""

    scopes: Annotated[_Scopes | None, _SCOPES]
    budget: Annotated[Amount | None, Field("The most USD over its whole life.")]
    max_cards: Annotated[int | None, _QUOTA]
    max_priority: Annotated[int | None, _PRIORITY]
    resume: Annotated[bool | None, Field("Let it work again after a restore.")]
