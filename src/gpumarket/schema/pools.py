"""The JSON of endpoints and batches."""

from typing import Annotated

from typing_extensions import TypedDict

from gpumarket.records import bounds
from gpumarket.schema.fields import Amount, Body, Field, Instant, Text, Usd, text, whole
from gpumarket.schema.orders import FOLDER_IN_WORDS, IMAGE, Folder, MachineJson, SentJson

MAX_WORKERS = 256

_Path = Annotated[str, text(2048, "^/[!-~]*$(?!\\n)")]
_A_PATH = "a path that begins with /, in ASCII with no space"


def _duration(about: str, flag: str = "") -> Field:
    return whole(about, 1000, bounds.MAX_TERM_MS, "DURATION", flag)


class _PoolJson(MachineJson, SentJson, total=False):
    egress: Annotated[bool | None, Field("Let it reach the web, through the seller's proxy.")]
    budget: Annotated[Amount, Field("End when all of its leases together have cost this many USD.", "USD")]
    term_ms: Annotated[int, _duration("End after this time.", "--for")]
    wait_ms: Annotated[
        int | None, _duration("Give up if it gets no card at all within this time. Default: 30s.")
    ]
    ready: Annotated[
        _Path | None,
        Field(
            "The server is ready while this path answers with 2xx or 3xx. Default: its port is open.",
            "PATH",
            wanted=_A_PATH,
        ),
    ]
    ready_within_ms: Annotated[
        int | None, _duration("A server that is not ready in this time has failed. Default: 10m.")
    ]


class _ServeNeedsJson(Body):
    name: Annotated[
        Annotated[str, text(64, f"^{bounds.TOKEN_NAME}$(?!\\n)")],
        Field(
            "The endpoint's name. The same again rolls out a change.",
            "NAME",
            wanted="up to 64 letters, digits and '._-'",
        ),
    ]
    image: Annotated[Text, IMAGE]
    port: Annotated[int, whole("Where the server listens in its container.", 1, 65_535, "PORT")]


class ServeJson(_ServeNeedsJson, _PoolJson, total=False):
    replicas: Annotated[int | None, whole("Keep at least this many. Default: 1.", 0, MAX_WORKERS)]
    max_replicas: Annotated[int | None, whole("Scale up to this many under load.", 1, MAX_WORKERS)]
    concurrency: Annotated[
        int | None, whole("Scale to this many requests in flight for each replica. Default: 4.", 1, 1000)
    ]
    scale_down_ms: Annotated[
        int | None, _duration("Let a replica go that has not been needed for this long. Default: 5m.")
    ]
    queue: Annotated[int | None, whole("So many requests may wait for a replica. Default: 256.", 0, 4096)]
    no_resend: Annotated[bool | None, Field("Never send a request again that may have reached a replica.")]
    listen: Annotated[
        Text | None, Field("Where the endpoint listens. Default: a free port on loopback.", "HOST:PORT")
    ]


class _MapNeedsJson(Body):
    image: Annotated[Text, IMAGE]
    outputs: Annotated[Folder, Field("The result of task N comes to DIR/N.", "DIR", "--out", FOLDER_IN_WORDS)]


class MapJson(_MapNeedsJson, _PoolJson, total=False):
    each: Annotated[
        Annotated[str, text(4096, "^(/|staged:[A-Za-z0-9_-]{1,64}(/[^/]+)?$)")] | None,
        Field(
            "A task for each line of this file, or each file in this folder.",
            "FILE_OR_DIR",
            wanted="an absolute path, staged:NAME or staged:NAME/FILE",
        ),
    ]
    items: Annotated[list[str] | None, Field("A task for each of these texts, in place of each.")]
    workers: Annotated[int | None, whole("Rent this many machines. Default: 1.", 1, MAX_WORKERS)]
    concurrency: Annotated[int | None, whole("Tasks at a time on each. Default: 1.", 1, 64)]
    tries: Annotated[int | None, whole("A task that fails so often is reported. Default: 3.", 1, 100)]
    timeout_ms: Annotated[int | None, _duration("A task that takes longer has failed.")]
    port: Annotated[
        int | None,
        whole("The command is a server at this port, and each item is posted to it.", 1, 65_535, "PORT"),
    ]
    path: Annotated[_Path | None, Field("Where items are posted. Default: /.", "PATH", wanted=_A_PATH)]


class WorkerJson(TypedDict):
    job: str
    state: str  # waiting, starting, ready, unready or leaving.
    seller: str | None
    seller_member: str | None  # The name that it has in a private market.
    revision: int
    busy: int  # Requests in flight, or tasks that are running.
    handled: int
    problem: str | None  # Why its server is not ready.


class PoolEventJson(TypedDict):
    at: Instant
    detail: str


class PoolStateJson(TypedDict):
    id: str
    reason: str | None  # Why it has ended.
    detail: str | None
    trouble: str | None  # What holds it up.
    output: str | None  # The last lines from the last worker that crashed.
    image: str
    command: list[str]
    workers: list[WorkerJson]
    jobs: list[str]  # Of its latest workers, past ones too.
    events: list[PoolEventJson]
    paid_usd: Usd
    budget_usd: Usd | None
    usd_per_hour: Usd
    created_at: Instant
    finished: bool
    token: str | None


class EndpointJson(PoolStateJson):
    name: str
    state: str  # starting, serving, updating, idle, failed or ended.
    url: str
    ready: int
    wanted: int
    revision: int
    rollback: str | None  # Why its last rollout was given up.
    in_flight: int
    queued: int
    requests: int  # These are since the node started.
    errors: int
    resent: int
    latency_p50_ms: int | None
    latency_p99_ms: int | None


class ServedJson(EndpointJson):
    api_key: str


class FailureJson(TypedDict):
    task: int
    item: str
    detail: str
    output: str


class BatchJson(PoolStateJson):
    state: str  # running, completed, failed or cancelled.
    total: int
    done: int
    done_before: int  # The part of `done` that an earlier batch did.
    failed: int
    running: int
    hidden: int  # Files and folders that were passed over, since their names begin with a dot.
    failures: list[FailureJson]  # The first ten.
    left_ms: int | None
    expected_usd: Usd | None
    is_staged: bool  # Its results are on the node, to be fetched.
