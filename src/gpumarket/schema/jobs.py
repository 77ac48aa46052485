"""The JSON of jobs."""

from typing_extensions import TypedDict

from gpumarket.schema.fields import Instant, Usd


class ProgressJson(TypedDict):
    what: str  # image, unpacking, inputs, checkpoint, results or files.
    done: int
    total: int | None


class HappeningJson(TypedDict):
    at: Instant
    state: str
    detail: str


class JobJson(TypedDict):
    id: str
    state: str
    reason: str | None
    detail: str | None
    exit_code: int | None
    image: str
    command: list[str]
    lease: str | None
    leases: list[str]
    capabilities: bool | None  # As in a match, of its last seller.
    billed_ms: int
    paid_usd: Usd
    progress: ProgressJson | None
    trouble: str | None
    results: str | None
    checkpoint: str | None
    finished: bool
    events: list[HappeningJson]


class OutputJson(TypedDict):
    channel: int  # 1 or 2, or 0 for a gap where output was dropped.
    base64: str


class LogJson(TypedDict):
    output: list[OutputJson]
    next: str
