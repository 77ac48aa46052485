"""A job as the two sides speak of it: what is to run, and how it stands."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.group import Group
from gpumarket.lease.jobs.mounts import Mount
from gpumarket.lease.why import WHY_IN_WORDS
from gpumarket.market.offers.images import Image
from gpumarket.market.offers.offer import Offer
from gpumarket.records.errors import printable
from gpumarket.records.fields import Fields
from gpumarket.records.units import DAY_MS

JOB_PROTOCOL = "/gpumarket/job/1.0.0"
STREAM_PROTOCOL = "/gpumarket/job-stream/1.0.0"
FOLDERS = ("in", "out", "checkpoint")
INPUTS = "/in"
CHECKPOINT, IMAGE = "checkpoint", "image"  # With "in" and its mounts, the names of a job's trees.
# For the image and the inputs to arrive, while nothing is billed. See `Pace` too.
START_WITHIN_MS = 30 * 60_000
KEEP_RESULTS_MS = DAY_MS
MAX_SPEC_BYTES = 65_536
NO_JOBS = "the offer runs no jobs, or only for buyers who pay through its hub or whom it allows."


class JobState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self not in (JobState.PENDING, JobState.RUNNING)


class Cause(StrEnum):
    """Why a job failed. A lease's `term`, `budget`, `unpaid` and `lost` are causes too."""

    IMAGE = "image"  # There is no such image, or it may not be used.
    COMMAND = "command"  # It could not be started.
    EXIT = "exit"  # It exited with a code other than 0.
    SETUP = "setup"  # Its set-up command did.
    MEMORY = "memory"
    DISK = "disk"
    PREEMPTED = "preempted"
    STALLED = "stalled"  # Its image or its inputs did not arrive in time.
    SANDBOX = "sandbox"  # The seller's machine is at fault.


RAN_ITS_COURSE = (Cause.EXIT, Cause.SETUP, Cause.MEMORY, Cause.DISK)  # It failed by its own doing.

_AFTER: dict[str, tuple[str, str]] = {
    Reason.RECLAIMED: (Cause.PREEMPTED, "the seller took its cards back."),
    Reason.TERM: (Reason.TERM, "its time was up."),
    Reason.BUDGET: (Reason.BUDGET, "its budget was spent."),
    Reason.UNPAID: (Reason.UNPAID, "it was no longer paid for."),
    Reason.FAILED: (Cause.STALLED, "it did not start in time."),
    Reason.LOST: (Reason.LOST, "the seller was gone or out of reach."),
}


@dataclass(frozen=True, slots=True)
class JobSpec:
    image: Image
    command: tuple[str, ...] = ()  # With none, the image's own.
    env: tuple[tuple[str, str], ...] = ()
    egress: bool = False
    group: Group | None = None
    # The next three replace the image's own, as the options of `docker run` do.
    workdir: str = INPUTS  # Empty for the image's own. A buyer that names none has always meant /in.
    entrypoint: str | None = None  # Empty for no entrypoint at all.
    user: str | None = None
    # Only a seller with the term `trees` knows the rest.
    mounts: tuple[Mount, ...] = ()
    secrets: tuple[str, ...] = ()  # Their names.
    setup: str | None = None
    setup_files: str | None = None  # A digest of the inputs that the set-up command names.
    sent_image: str | None = None  # The digest of its tree, if it comes from the buyer.
    no_cache: bool = False
    tasks: bool = False  # Its command is run once for each item that it is handed.

    @classmethod
    def of(cls, order: Mapping[str, Any]) -> Self:
        """From an order, a `submit` or a stored row, which has been checked."""
        get = order.get
        return cls(
            Image.of(order["image"]),
            tuple(get("command") or ()),
            tuple((get("env") or {}).items()),
            bool(get("egress")),
            Group.read(Fields(order["group"], "group")) if get("group") is not None else None,
            workdir=INPUTS if get("workdir") is None else order["workdir"],
            entrypoint=get("entrypoint"),
            user=get("user"),
            mounts=tuple(Mount(each["path"], bool(each.get("writable"))) for each in get("mounts") or ()),
            secrets=tuple(get("secrets") or ()),
            setup=get("setup"),
            setup_files=get("setup_files"),
            sent_image=get("sent_image"),
            no_cache=bool(get("no_cache")),
            tasks=bool(get("tasks")),
        )

    def to_json(self) -> dict[str, object]:
        added = {
            "mounts": [{"path": mount.path, "writable": mount.is_writable} for mount in self.mounts],
            "secrets": list(self.secrets),
            **{
                name: getattr(self, name)
                for name in ("setup", "setup_files", "sent_image", "no_cache", "tasks")
            },
        }
        return {
            **{name: value for name, value in added.items() if value},
            "image": str(self.image),
            "command": list(self.command),
            "env": dict(self.env),
            "egress": self.egress,
            **({"group": self.group.to_json()} if self.group else {}),
            **({"workdir": self.workdir} if self.workdir != INPUTS else {}),
            **({"entrypoint": self.entrypoint} if self.entrypoint is not None else {}),
            **({"user": self.user} if self.user else {}),
        }


class JobStatus(NamedTuple):
    state: JobState = JobState.PENDING
    cause: str | None = None
    detail: str | None = None
    exit_code: int | None = None
    has_inputs: bool = False
    pulled: int | None = None  # Bytes of its image so far, while that is being fetched.
    has_image: bool = False
    image_bytes: int | None = None  # The most that `pulled` will come to.
    unpacked: int | None = None  # Bytes so far, while its image is being unpacked and no more of it arrives.
    is_preparing: bool = False  # Its cards are being wiped, or its container is being made.
    is_setting_up: bool = False  # What runs is its set-up command.
    cpu_ms: int | None = None  # That its container has used.
    has_talked: bool = False  # To another rank, over their network.

    @classmethod
    def failure(cls, code: str, detail: str) -> Self:
        """From an error whose code a seller or a hub may have chosen. It is stored, so it must be readable."""
        cause = code if re.fullmatch("[a-z_]{1,32}", code) else "refused"
        return cls(JobState.FAILED, cause, printable(" ".join(detail.split()))[:1000])

    @classmethod
    def read(cls, fields: Fields) -> Self:
        if "cause" in fields and not re.fullmatch("[a-z_]+", fields.text("cause", 32)):
            fields.refuse("cause", "one lower-case word")
        return cls(
            state=JobState(fields.choice("state", tuple(JobState))),
            cause=fields.maybe("cause", fields.text),
            detail=printable(fields.text("detail", 1000)) if "detail" in fields else None,
            exit_code=fields.integer("exitCode", 0, 255) if "exitCode" in fields else None,
            has_inputs=fields.flag("hasInputs"),
            pulled=fields.maybe("pulled", fields.integer),
            has_image=fields.flag("hasImage"),
            image_bytes=fields.maybe("imageBytes", fields.integer),
            unpacked=fields.maybe("unpacked", fields.integer),
            is_preparing=fields.flag("preparing"),
            is_setting_up=fields.flag("settingUp"),
            cpu_ms=fields.maybe("cpuMs", fields.integer),
            has_talked=fields.flag("talked"),
        )

    def to_json(self) -> dict[str, object]:
        told: dict[str, object] = {
            "state": self.state.value,
            "cause": self.cause and str(self.cause),
            "detail": (self.detail or "")[:1000] or None,
        }
        added = {"hasImage": self.has_image, "imageBytes": self.image_bytes, "unpacked": self.unpacked}
        added["preparing"] = self.is_preparing
        added |= {"settingUp": self.is_setting_up, "cpuMs": self.cpu_ms, "talked": self.has_talked}
        told |= {name: value for name, value in added.items() if value}
        return {**told, "exitCode": self.exit_code, "hasInputs": self.has_inputs, "pulled": self.pulled}


def status_after(reason: str | None, why: str | None = None) -> JobStatus:
    """Of a job that was stopped because its lease ended for this reason."""
    if reason == Reason.RELEASED:
        return JobStatus(JobState.CANCELLED)
    if reason == Reason.RECLAIMED and why:
        return JobStatus(
            JobState.FAILED, Cause.PREEMPTED, f"the seller took its card back: {WHY_IN_WORDS[why]}."
        )
    return JobStatus(JobState.FAILED, *_AFTER.get(reason or "", _AFTER[Reason.LOST]))


def runs_jobs_for(offer: Offer, agreement: Agreement, is_private: bool) -> bool:
    """Keys are free, so a stranger's code runs only if it has money at stake or is known."""
    return offer.jobs is not None and (
        is_private or agreement.hub is not None or agreement.buyer in offer.allowed
    )
