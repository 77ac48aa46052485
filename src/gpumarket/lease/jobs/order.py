"""What each side keeps of a job: the buyer across all of its leases, and a seller for one of them."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import NamedTuple, Self

from gpumarket.lease.agreement import MAX_TERM_MS, Limits
from gpumarket.lease.jobs.job import JobSpec, JobState, JobStatus
from gpumarket.market.offers.terms import JobTerms
from gpumarket.market.search.request import OVERRIDES, Request, typed_amount
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields

MAX_EXCLUDES = 256
FILTERS = ("exclude", "gitignore")  # Of the inputs.

_ON_A_HELD_LEASE = ("lease", "image", "command", "env", "egress", "inputs", "outputs", *OVERRIDES, *FILTERS)


def read_limits(fields: Fields) -> Limits:
    if (budget := typed_amount(fields, "budget")) == 0:
        fields.refuse("budget", "above 0")
    return Limits(fields.integer("term_ms", 1, MAX_TERM_MS) if "term_ms" in fields else None, budget)


def read_filters(fields: Fields) -> tuple[tuple[str, ...], bool]:
    if "inputs" not in fields and (stray := [key for key in FILTERS if fields.raw.get(key)]):
        raise BadInput(f"{stray[0]} leaves files out of the inputs, so it needs inputs (--in).")
    return fields.texts("exclude", MAX_EXCLUDES, 1024), fields.flag("gitignore")


@dataclass(frozen=True, slots=True)
class JobOrder:
    """What its user asked for."""

    spec: JobSpec
    request: Request
    limits: Limits  # For all of its leases together.
    prepay_ms: int
    inputs: str | None  # Folders on the node's machine.
    outputs: str | None
    retry: bool
    lease: str | None  # One that is held already, and that outlives the job.
    exclude: tuple[str, ...] = ()
    gitignore: bool = False

    @classmethod
    def read(cls, fields: Fields) -> Self:
        def folder(key: str) -> str:
            if not PurePath(path := fields.text(key, 4096)).is_absolute() or "\0" in path:
                fields.refuse(key, "an absolute path")
            return path

        if "lease" in fields and (
            more := [key for key, value in fields.raw.items() if value and key not in _ON_A_HELD_LEASE]
        ):
            raise BadInput(
                f"a lease that is held has its cards and its limits, so {more[0]} cannot go with it."
            )
        spec, (exclude, gitignore) = JobSpec.read(fields), read_filters(fields)
        return cls(
            # With nothing in /in, the job starts where its image says.
            spec=spec if "workdir" in fields or "inputs" in fields else replace(spec, workdir=""),
            request=Request.read(fields),
            limits=read_limits(fields),
            prepay_ms=fields.integer("prepay_ms", 1, MAX_TERM_MS) if "prepay_ms" in fields else 0,
            inputs=fields.maybe("inputs", folder),
            outputs=fields.maybe("outputs", folder),
            retry=fields.flag("retry"),
            lease=fields.maybe("lease", fields.text),
            exclude=exclude,
            gitignore=gitignore,
        )

    def warning_for(self, terms: JobTerms) -> str | None:
        """How its job will differ from `docker run` at a seller with these terms."""
        if terms.capabilities:
            return None
        start = (
            "" if terms.overrides or self.spec.workdir else " It starts them in /in, whatever their WORKDIR."
        )
        return f"this seller gives jobs no capabilities, so chown, su and apt install fail.{start}"


class Happening(NamedTuple):
    at_ms: int
    state: str
    detail: str


@dataclass(frozen=True, slots=True)
class Run:
    number: int
    id: str
    order: JobOrder
    status: JobStatus = JobStatus()  # noqa: RUF009
    leases: tuple[str, ...] = ()
    # What the lease that it is looking for may cost, which is what earlier ones have left. None while it has one.
    allowance: tuple[int | None, int | None] | None = None
    cancelled: bool = False
    # Of /out: "waiting" to be fetched, "fetched", "left" at the seller since no folder was named, or "lost".
    results: str | None = None
    finished: bool = False  # The node has nothing more to do for it.
    events: tuple[Happening, ...] = ()
    token: str | None = None  # The name of the one that ordered it.
    bid: str | None = None  # It rents for the job, and decides whether it is tried again.
    rank: int = 0

    @property
    def state(self) -> JobState:
        return self.status.state


@dataclass(frozen=True, slots=True)
class Hosted:
    lease_id: str
    number: int  # The buyer's. A later job on the same lease has a higher one.
    spec: JobSpec
    status: JobStatus = JobStatus()  # noqa: RUF009
    image_id: str | None = None
    occupying: bool = False  # A container of it may exist, so its cards are not free.
    cancelled: bool = False
    # For its files, once it and its lease are over. 0 once they are fetched.
    keep_until_ms: int | None = None
