"""The JSON of a node's status and its reach."""

from typing_extensions import TypedDict

from gpumarket.schema.members import MembershipJson


class PinnedHubJson(TypedDict):
    url: str
    key: str
    kind: str
    waiting: int  # Leases with news that the hub has not taken yet.
    last_error: str | None
    unreachable: str | None  # Why it did not answer the last check. Each call for the status starts another.


class HookJson(TypedDict):
    kind: str
    waiting: int
    last_error: str | None


class LinkJson(TypedDict):
    key: str
    name: str | None  # As a member of a private market.
    route: str  # direct, punched, relay or none.
    relay: str | None


class RelayingJson(TypedDict):
    reservations: int
    circuits: int
    bytes: int


class FaultJson(TypedDict):
    kind: str  # lease, job or bid.
    id: str
    error: str


class WarningJson(TypedDict):
    code: str  # disk, power, twin or restored.
    detail: str


class StatusJson(TypedDict):
    key: str
    pid: int
    version: str
    market: str
    addrs: list[str]
    api: str
    publish: str | None
    peers: int
    unreachable: dict[str, str]
    route: str  # By which others reach it: direct, relay or outbound.
    relays: list[str]
    links: list[LinkJson]  # To the other party of each live lease.
    relaying: RelayingJson | None
    following: bool  # Whether it keeps a book.
    follows: list[str] | None  # The only cards that it hears of, or null for the whole market.
    membership: MembershipJson | None  # In a private market.
    clock_ahead_ms: int | None  # Compared with the median of its peers' clocks.
    clock_warning: str | None
    asks: int
    offers: int
    leases: int
    jobs: int  # That it is running for others.
    paused: bool
    settlement: str
    hub: PinnedHubJson | None
    stranded: dict[str, int]  # Leases that wait for a hub which this node no longer uses, by its key.
    hooks: list[HookJson]
    faults: list[FaultJson]  # Errors of the node's own since it started. Only its owner is shown them.
    warnings: list[WarningJson]
    hosted: list[str]  # The sold leases on which a job is running.
    overdue: list[str]  # The sold leases that have missed a payment, and end unless it comes.
    counts: dict[str, int]


class ReachJson(TypedDict):
    peer: str
    seen_as: str  # This node's IP address, as that peer sees it.
    port: int
    reachable: bool


class CheckJson(TypedDict):
    check: str
    result: str  # ok, warning, failed or skipped.
    found: str
    mend: str | None


class TicketJson(TypedDict):
    url: str


class BlockJson(TypedDict):
    key: str
    blocked: bool
