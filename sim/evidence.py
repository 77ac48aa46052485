"""What an outside observer saw of a run. The checkers judge this alone, for simulated and real nodes alike."""

import hashlib
import json
import sqlite3
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from sim.hub_evidence import HubEvidence

Json = dict[str, Any]

LEDGER_QUERY = """
    SELECT *, (SELECT group_concat(position) FROM cards WHERE lease_id = leases.id) AS cards,
        (SELECT group_concat(device) FROM cards WHERE lease_id = leases.id) AS devices FROM leases
"""


_parsed: Callable[[str], Json] = lru_cache(4096)(json.loads)


class Sighting(NamedTuple):
    """One row of a node's ledger, as it stood at one moment."""

    at_ms: int
    node: str
    lease: str
    role: str
    state: str
    open: bool
    started: bool
    granted: bool
    intent: str | None
    served_ms: int
    billed_ms: int
    paid: int
    redeemed: int
    cards: tuple[str, ...]
    devices: str
    voucher_text: str | None
    end_text: str | None
    token: str | None
    bid: str | None
    has_hold: bool

    @property
    def voucher(self) -> Json | None:
        return _parsed(self.voucher_text) if self.voucher_text else None

    @property
    def signed_ms(self) -> int:
        return int(self.voucher["ms"]) if self.voucher else 0

    @property
    def reason(self) -> str | None:
        return str(json.loads(self.end_text)["reason"]) if self.end_text else None


def first_ended(history: Sequence[Sighting]) -> Sighting | None:
    return next((seen for seen in history if seen.state == "ended"), None)


def ended_at_ms(history: Sequence[Sighting], otherwise_ms: int) -> int:
    return seen.at_ms if (seen := first_ended(history)) else otherwise_ms


@dataclass
class Rent:
    """One call by a user, and what it was told."""

    node: str
    key: str
    request: Json
    asked_ms: int
    answered_ms: int | None = None
    lease: str | None = None
    error: str | None = None
    is_attended: bool = False  # Once it has ended in an error, its caller has left for good.


@dataclass
class Trouble:
    """A span in which a node could not do its part. With `other`, only towards that one."""

    node: str
    kind: str
    start_ms: int
    end_ms: float = float("inf")
    other: str | None = None


@dataclass
class Container:
    node: str
    lease: str
    devices: tuple[str, ...]
    start_ms: int
    done_ms: int  # When its work would be done.
    end_ms: int  # When it ends, unless something changes.
    cause: str | None = None
    warned_ms: int | None = None
    unwanted_ms: int | None = None  # When its notice began, if its SIGTERM was held back.
    idle: tuple[int, int] | None = None  # From the end of its set-up command to the start of its own.

    def stop_at(self, deadline_ms: int, notice_ms: int, now_ms: int) -> None:
        """As a keeper does. It ignores SIGTERM, and a notice that has begun stands."""
        if self.end_ms <= now_ms:
            return
        if self.warned_ms is None or self.warned_ms > now_ms:
            self.warned_ms = deadline_ms
        elif notice_ms or deadline_ms > now_ms:
            return
        if not notice_ms and deadline_ms > now_ms:
            self.unwanted_ms = self.unwanted_ms or now_ms
        self.end_ms = min(self.done_ms, max(now_ms, self.warned_ms + notice_ms))
        self.cause = "stopped" if self.warned_ms < self.done_ms else None


@dataclass
class Spell:
    """A span in which some cards should not be leased. Its kind is the word that a lease's end gives for it."""

    node: str
    kind: str
    devices: list[str]
    start_ms: int
    end_ms: float = float("inf")


@dataclass
class Admission:
    """One invite to a private market."""

    name: str
    max_cards: int | None
    is_in_doubt: bool = False
    revoked_ms: float = float("inf")
    relented_ms: float = float("inf")


class AutoPrice(NamedTuple):
    at_ms: int
    node: str
    card: str
    rate: int
    floor: int


class Claim(NamedTuple):
    """What a node told a peer or its user about a lease, beside what its ledger held at that moment."""

    at_ms: int
    node: str
    lease: str
    served_ms: int
    signed_ms: int
    ended: bool
    held: Sighting | None


class Listed(NamedTuple):
    seq: int
    expires_ms: int
    free: int
    offer: str


class Look(NamedTuple):
    """The asks that a node had on sale."""

    at_ms: int
    node: str
    life: int  # How many times the node had started.
    its_clock_ms: int
    asks: dict[tuple[str, str], Listed]
    # The key and the seq of those that it still kept, though their time had passed.
    expired: frozenset[tuple[tuple[str, str], int]] = frozenset()


class BatchEnd(NamedTuple):
    """A batch that is finished, and its folder as it was first seen and as it is."""

    node: str
    id: str
    reason: str
    items: list[str]
    reported: tuple[int, int]  # As done, and as failed.
    first_seen: dict[int, bytes]
    results: dict[int, bytes]
    failed: set[int]


class Answer(NamedTuple):
    """What a client of an endpoint got."""

    at_ms: int
    node: str
    request: str
    may_resend: bool
    status: int
    body: bytes
    is_complete: bool  # As HTTP tells it.


class Happening(NamedTuple):
    at_ms: int
    node: str
    lease: str | None
    text: str


@dataclass
class Evidence:
    now_ms: Callable[[], int]
    slack_ms: int = 0  # How late a sighting may be. Real nodes are polled.
    names: dict[str, str] = field(default_factory=dict)
    dishonest: set[str] = field(default_factory=set)
    flooders: set[str] = field(default_factory=set)  # Books may each keep a different part of their offers.
    impostors: set[str] = field(default_factory=set)  # Their cards are below the floor of any that is sold.
    # By the node, and the start of the intent.
    verified_jobs: set[tuple[str, str]] = field(default_factory=set)
    hooked: set[str] = field(default_factory=set)
    records: dict[str, Json] = field(default_factory=dict)
    histories: dict[tuple[str, str], list[Sighting]] = field(default_factory=dict)
    sightings: list[Sighting] = field(default_factory=list)
    erased: set[tuple[str, str]] = field(default_factory=set)
    rents: list[Rent] = field(default_factory=list)
    troubles: defaultdict[str, list[Trouble]] = field(default_factory=lambda: defaultdict(list))
    claims: list[Claim] = field(default_factory=list)
    deliveries: list[tuple[str, Json]] = field(default_factory=list)
    looks: list[Look] = field(default_factory=list)
    failures: list[tuple[int, str, str]] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)
    excesses: dict[tuple[str, str], tuple[int, int, int]] = field(default_factory=dict)  # Size, bound, when.
    story: list[Happening] = field(default_factory=list)
    containers: list[Container] = field(default_factory=list)
    job_budgets: dict[tuple[str, str], int] = field(default_factory=dict)  # By the node and the job's id.
    open_jobs: list[tuple[str, str]] = field(default_factory=list)  # The same, once all has settled.
    pulling_ms: Counter[str] = field(default_factory=Counter)  # By lease, how long its image was arriving.
    # Of two sellers: the true round trip in ms, bits a second, and whether it is relayed.
    link_of: Callable[[str, str], tuple[int, float, bool]] = lambda _one, _other: (0, float("inf"), False)
    proved: set[str] = field(default_factory=set)  # The leases whose cards have begun a proof.
    pulls: dict[str, int] = field(default_factory=dict)  # By lease, when its image first arrived.
    # These are by the node and the bid's id, the token's name or "daily". A limit is the highest that it had.
    bids: dict[tuple[str, str], Json] = field(default_factory=dict)
    budgets: dict[tuple[str, str], float] = field(default_factory=dict)
    quotas: dict[tuple[str, str], int] = field(default_factory=dict)
    pools: dict[tuple[str, str], str] = field(default_factory=dict)  # By the node and a bid's id, its pool's.
    still_capped: list[tuple[str, str]] = field(default_factory=list)  # Nodes and cards, when all is over.
    open_pools: list[tuple[str, str]] = field(default_factory=list)
    batches: list[BatchEnd] = field(default_factory=list)
    requests: list[Answer] = field(default_factory=list)
    served: Counter[str] = field(default_factory=Counter)  # How many servers each request has reached.
    leaked_keys: list[tuple[int, str]] = field(default_factory=list)  # When, and to which seller.
    open_bids: list[tuple[str, str]] = field(default_factory=list)
    unsettled: list[tuple[str, str]] = field(default_factory=list)  # By the node and the lease.
    spells: list[Spell] = field(default_factory=list)
    auto_prices: list[AutoPrice] = field(default_factory=list)
    # For each card, the least that any person asked.
    least_chosen: dict[str, int] = field(default_factory=dict)
    operator: str | None = None
    admissions: dict[str, list[Admission]] = field(default_factory=dict)
    hub: HubEvidence | None = None
    calm_from_ms: int = 0
    # Filled in once faults have stopped and the market has had time to settle.
    final_looks: list[Look] | None = None
    final_stock: dict[tuple[str, str], int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._trace = hashlib.sha256()

    @property
    def trace(self) -> str:
        return self._trace.hexdigest()

    def stop_the_clock(self) -> None:
        final_ms = self.now_ms()
        self.now_ms = lambda: final_ms

    def measure(self, node: str, what: str, size: int, most: int) -> None:
        if size > most:
            self.excesses.setdefault((node, what), (size, most, self.now_ms()))

    def is_settled(self) -> bool:
        """Whether every lease between honest nodes is closed on both sides."""
        parties = (self.records[last.lease] for last in self.finals() if last.open)
        return all(self.dishonest.intersection((record["buyer"], record["seller"])) for record in parties)

    def absorb(self, node: str, data: bytes) -> None:
        """Add to the trace, and not to the story, something that is too frequent to list."""
        self._trace.update(b"%d %b %b" % (self.now_ms(), node.encode(), data))

    def tell(self, node: str, text: str, lease: str | None = None) -> None:
        self.absorb(node, f"{lease} {text}".encode())
        self.story.append(Happening(self.now_ms(), node, lease, text))

    def fail(self, node: str, error: Exception) -> None:
        self.failures.append((self.now_ms(), node, "".join(traceback.format_exception(error))[-2000:]))
        self.tell(node, f"fails with {error!r}")

    def trouble(self, node: str, kind: str, other: str | None = None) -> Trouble:
        self.troubles[node].append(trouble := Trouble(node, kind, self.now_ms(), other=other))
        return trouble

    def troubles_between(self, *nodes: str) -> list[Trouble]:
        """Each one's own, and those towards another of them."""
        return [t for node in nodes for t in self.troubles[node] if t.other in (None, *nodes)]

    def latest(self, node: str, lease: str) -> Sighting | None:
        history = self.histories.get((node, lease))
        return history[-1] if history and (node, lease) not in self.erased else None

    def finals(self) -> Iterator[Sighting]:
        """Each honest node's last word on each of its leases."""
        for key, history in self.histories.items():
            if key not in self.erased and key[0] not in self.dishonest:
                yield history[-1]

    def claim(self, node: str, lease: str, served_ms: int, signed_ms: int, ended: bool) -> None:
        held, history = self.latest(node, lease), self.histories.get((node, lease))
        if held is None and history and history[-1].state == "ended":
            held = history[-1]  # It was committed, and has been pruned before a late answer drew this.
        self.claims.append(Claim(self.now_ms(), node, lease, served_ms, signed_ms, ended, held))

    def see(self, node: str, row: sqlite3.Row) -> None:
        """Take a row of `LEDGER_QUERY`."""
        lease, before = row["id"], self.latest(node, row["id"])
        if lease not in self.records or (row["granted"] and not (before and before.granted)):
            self.records[lease] = json.loads(row["record"])
        sighting = Sighting(
            at_ms=self.now_ms(),
            node=node,
            lease=lease,
            role=row["role"],
            state=row["state"],
            open=bool(row["open"]),
            started=row["started_ms"] is not None,
            granted=bool(row["granted"]),
            intent=row["intent"],
            served_ms=row["served_ms"],
            billed_ms=row["billed_ms"],
            paid=row["paid"],
            redeemed=row["redeemed"],
            cards=tuple((row["cards"] or "").replace(",", " ").split()),
            devices=_same(row["devices"], before and before.devices) or "",
            voucher_text=_same(row["voucher"], before and before.voucher_text),
            end_text=row["seller_end"] or row["buyer_end"],
            token=row["token"],
            bid=row["bid"],
            has_hold=row["hold"] is not None,
        )
        history = self.histories.setdefault((node, lease), [])
        if (node, lease) in self.erased and not any(seen.granted for seen in history):
            history.clear()  # A refused proposal that was pruned is judged anew if it comes again.
        self.erased.discard((node, lease))
        history.append(sighting)
        self.sightings.append(sighting)
        self.absorb(node, f"{lease} {sighting.served_ms}".encode())
        if not before or (before.state, before.end_text) != (sighting.state, sighting.end_text):
            self.tell(node, f"as {sighting.role}: {sighting.state} {sighting.reason or ''}".strip(), lease)
        if sighting.voucher_text != (before and before.voucher_text):
            self.tell(
                node, f"holds a voucher for {sighting.signed_ms} ms of {sighting.served_ms} served", lease
            )


def _same(text: str | None, earlier: object) -> str | None:
    """Shares one string among the many sightings that hold it."""
    return earlier if isinstance(earlier, str) and earlier == text else text
