"""The seller's side of the job protocols. Only a lease's buyer is told anything, or even that there is a job."""

import logging
from collections.abc import Callable
from functools import partial

import trio
from attrs import define

from gpumarket.jobs.log import Log
from gpumarket.jobs.log_stream import send_log
from gpumarket.jobs.relay import relay
from gpumarket.jobs.shell_stream import read_terminal, serve_shell
from gpumarket.jobs.transfer import naming_the_file
from gpumarket.jobs.wire import Wire, refusal_of
from gpumarket.lease.jobs.group import Group
from gpumarket.lease.jobs.job import (
    CHECKPOINT,
    IMAGE,
    NO_JOBS,
    Cause,
    JobSpec,
    JobState,
    runs_jobs_for,
)
from gpumarket.lease.jobs.order import Hosted
from gpumarket.lease.lease import Lease
from gpumarket.lease.table import State
from gpumarket.node.core.faults import Faults
from gpumarket.node.core.journal import Journal
from gpumarket.node.seller.card_work import CardWork
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.node.seller.unpaid_limit import UnpaidLimit
from gpumarket.node.seller_jobs.copy_requests import read_file_request, read_task_request, read_tree_request
from gpumarket.node.seller_jobs.hosted_job import HostedJob
from gpumarket.node.seller_jobs.rank_links import AddrsOf
from gpumarket.node.seller_jobs.tunnel_server import serve_tunnel
from gpumarket.ports.clock import Clock
from gpumarket.ports.machine import Sandbox, TreeRequest
from gpumarket.ports.network import Network, Stream
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.packing import pack, unpack
from gpumarket.records.record import read_id
from gpumarket.schema.checks import read_command, read_secrets, read_spec
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

MAX_STREAMS_PER_JOB = 48
MAX_SHELLS_PER_JOB = 16

_FIRST_WORD_WITHIN_S = 10


@define(eq=False, slots=False)
class JobServer:
    """Owns the hosted jobs, one for each lease, and answers only their buyers and the other ranks' sellers."""

    _clock: Clock
    _network: Network
    _store: Store
    _faults: Faults
    _is_private: bool
    _sandbox: Sandbox
    _journal: Journal
    _live_leases: LiveLeases
    _unpaid_limit: UnpaidLimit
    _card_work: CardWork
    _addrs_of: AddrsOf
    _nursery: trio.Nursery

    def __attrs_post_init__(self) -> None:
        self._jobs: dict[str, HostedJob] = {}
        self._drivers: dict[str, trio.CancelScope] = {}
        self._shells: list[str] = []
        self._journal.watchers.append(self._notice)
        for job in self._store.hosted.all():
            with self._faults.contain("job", job.lease_id):
                if lease := self._live_leases.find(job.lease_id):
                    self._drive(job, lease)

    def running(self) -> list[str]:
        """Their leases."""
        return [lease_id for lease_id, hosted in self._jobs.items() if not hosted.status.state.is_final]

    def _notice(self, _old: Lease | None, new: Lease) -> None:
        if hosted := self._jobs.get(new.id):
            hosted.notice(new)

    async def answer(self, peer: str, data: bytes) -> bytes:
        try:
            fields = Fields(unpack(data))
            op = fields.choice("op", ("submit", "status", "load", "go", "regroup", "cancel", "done"))
            hosted = await self._submit(peer, fields) if op == "submit" else self._find(peer, fields)
            if op == "load":
                hosted.image.has_arrived.set()
            elif op == "go":
                if hosted.status.state is JobState.PENDING:
                    hosted.secrets = read_secrets(fields, hosted.job.spec)
                hosted.change(status=hosted.job.status._replace(has_inputs=True))
            elif op == "regroup":
                hosted.regroup(Group.read(fields.block("group")))
            elif op == "cancel":
                hosted.change(cancelled=True)
            elif op == "done" and hosted.status.state.is_final:
                hosted.change(keep_until_ms=0)
            if fields.flag("untilFree"):
                await hosted.wait_until_free()
            cpu_ms = (
                self._sandbox.cpu_ms(hosted.lease.id) if hosted.status.state is JobState.RUNNING else None
            )
            return pack(hosted.status._replace(cpu_ms=cpu_ms).to_json())
        except StoreError:
            return pack(refusal_of(CannotDo("busy", "the seller cannot write to its disk.")))
        except (BadInput, CannotDo) as error:
            return pack(refusal_of(error))

    async def serve_stream(self, peer: str, stream: Stream) -> None:
        wire = Wire(stream)
        try:
            with trio.move_on_after(_FIRST_WORD_WITHIN_S) as scope:
                fields = await wire.hear()
                hosted = self._find(peer, fields)
                if hosted.job.keep_until_ms == 0 or hosted.erased.is_set():
                    raise CannotDo("deleted", "the job is over, and the seller has deleted its files.")
                if len(hosted.streams) >= MAX_STREAMS_PER_JOB:
                    raise CannotDo("busy", f"a job may have {MAX_STREAMS_PER_JOB} streams at a time.")
                scope.deadline = float("inf")
                hosted.streams.add(scope)
                if fields.raw.get("op") == "rank":
                    hosted.rank_streams[scope], wire = peer, Wire(hosted.throttle.wrap(stream))
                try:
                    with naming_the_file():
                        await self._serve(wire, fields, hosted)
                finally:
                    hosted.streams.discard(scope)
                    hosted.rank_streams.pop(scope, None)
        except (BadInput, CannotDo) as error:
            await wire.refuse(error)

    async def serve_packets(self, peer: str, stream: Stream) -> None:
        wire = Wire(stream)
        try:
            with trio.move_on_after(_FIRST_WORD_WITHIN_S) as scope:
                fields = await wire.hear()
                scope.deadline = float("inf")
                hosted, rank = self._jobs.get(fields.parsed("lease", read_id)), fields.integer("rank")
                if not (hosted and hosted.network and _is_member(peer, rank, hosted.job, fields)):
                    raise _no_such_job()
                await hosted.network.receive(wire, rank)
        except (BadInput, CannotDo) as error:
            await wire.refuse(error)

    async def _serve(self, wire: Wire, fields: Fields, hosted: HostedJob) -> None:
        op = fields.choice(
            "op",
            ("log", "get", "put", "checkpoint", "take", "give", "exec", "forward", "rank", "tunnel", "tasks"),
        )
        lease_id, state = hosted.lease.id, hosted.status.state
        folder = self._sandbox.folder(lease_id)
        needs_container = op in ("exec", "forward", "rank", "tunnel", "tasks")
        if (needs_container and state is not JobState.RUNNING) or (op == "put" and state.is_final):
            raise CannotDo("not_running", f"the job is {state}.")
        if op == "log":
            output, offset = Log(folder / "log"), fields.integer("offset")
            await send_log(wire, output, offset, lambda: hosted.status.state.is_final, self._clock)
        elif op == "take":
            await self._take(wire, read_tree_request(op, fields, hosted), hosted)
        elif op in ("checkpoint", "give") and _has_nothing_to_give(
            hosted, fields.raw.get("name", CHECKPOINT)
        ):
            await wire.tell()
        elif op == "give":
            await self._sandbox.copy(lease_id, read_tree_request(op, fields, hosted), wire.stream)
        elif op in ("get", "put", "checkpoint"):
            await self._sandbox.copy(
                lease_id, read_file_request(op, fields, hosted), _Counted(wire.stream, hosted.note_input)
            )
        elif op == "tunnel":
            await serve_tunnel(wire, hosted, self._sandbox, self._clock, drains=fields.flag("drains"))
        elif op == "tasks":
            await self._sandbox.copy(lease_id, read_task_request(fields, hosted), wire.stream)
        elif op in ("forward", "rank"):
            async with await self._sandbox.connect(lease_id, fields.integer("port", 1, 65_535)) as connection:
                await wire.tell()
                await relay(wire, connection)
        else:
            await self._run_shell(wire, fields, lease_id)

    async def _take(self, wire: Wire, request: TreeRequest, hosted: HostedJob) -> None:
        if hosted.status.has_inputs or hosted.status.state.is_final:
            raise CannotDo("not_running", "the job takes no more trees.")
        if request.name == IMAGE and (hosted.image.has_arrived.is_set() or await hosted.image.sent_before()):
            await wire.hear()
            await wire.tell(over=True)
        else:
            await self._sandbox.copy(hosted.lease.id, request, _Counted(wire.stream, hosted.note_input))

    async def _run_shell(self, wire: Wire, fields: Fields, lease_id: str) -> None:
        if not (command := read_command(fields)):
            fields.refuse("command", "a list of words")
        if self._shells.count(lease_id) >= MAX_SHELLS_PER_JOB:
            raise CannotDo("busy", f"a job may have {MAX_SHELLS_PER_JOB} shells at a time.")
        self._shells.append(lease_id)
        try:
            async with self._sandbox.execute(
                lease_id, command, read_terminal(fields) if "rows" in fields else None
            ) as shell:
                await serve_shell(wire, shell)
        finally:
            self._shells.remove(lease_id)

    def _find(self, peer: str, fields: Fields) -> HostedJob:
        hosted = self._jobs.get(fields.parsed("lease", read_id))
        if (
            hosted is None
            or not _may_reach(peer, hosted, fields)
            or hosted.job.number != fields.integer("job")
        ):
            raise _no_such_job()
        return hosted

    async def _submit(self, peer: str, fields: Fields) -> HostedJob:
        lease_id, number = fields.parsed("lease", read_id), fields.integer("job")
        old, lease = self._jobs.get(lease_id), self._live_leases.find(lease_id)
        if lease is None or lease.agreement.buyer != peer:
            raise _no_such_job()
        if old and (old.job.number >= number or lease.agreement.limits.for_job):
            return self._find(peer, fields)
        spec = self._admitted(lease, read_spec(fields))
        if old and not old.erased.is_set():
            if not old.status.state.is_final:
                raise CannotDo("occupied", "another job is running on this lease.")
            old.change(keep_until_ms=0)
            await old.erased.wait()
            return await self._submit(peer, fields)
        job = Hosted(lease_id, number, spec)
        with self._store.atomic():
            self._store.hosted.save(job)
        return self._drive(job, lease)

    def _admitted(self, lease: Lease, spec: JobSpec) -> JobSpec:
        offer = lease.agreement.offer
        if lease.state not in (State.STARTING, State.RUNNING):
            raise CannotDo("not_running", f"the lease is {lease.state}.")
        has_devices = len(self._store.leases.devices_of(lease.id)) == lease.agreement.size.cards
        if not (
            offer and offer.jobs and runs_jobs_for(offer, lease.agreement, self._is_private) and has_devices
        ):
            raise CannotDo("no_jobs", NO_JOBS)
        if spec.egress and not offer.jobs.egress:
            raise CannotDo("no_jobs", "this seller allows no egress.")
        if spec.group and spec.group.has_network and not offer.jobs.network:
            raise CannotDo("no_jobs", "this seller gives a group no network.")
        if not spec.image.fits(offer.jobs.images) or (spec.sent_image and offer.jobs.images):
            raise CannotDo(Cause.IMAGE, f"this seller runs only {', '.join(offer.jobs.images)}.")
        return spec

    def _drive(self, job: Hosted, lease: Lease) -> HostedJob:
        async def drive(scope: trio.CancelScope) -> None:
            with scope:
                task = partial(hosted.run, partial(self._forget, lease.id))
                await self._faults.see_through("job", lease.id, task, hosted.fail)

        self._forget(lease.id)
        hosted = self._jobs[lease.id] = HostedJob(
            self._clock, self._store, self._sandbox, self._live_leases, self._unpaid_limit, self._card_work,
            self._network, self._addrs_of, job, lease,
        )  # fmt: skip
        self._drivers[lease.id] = trio.CancelScope()
        self._nursery.start_soon(drive, self._drivers[lease.id])
        return hosted

    def _forget(self, lease_id: str) -> None:
        self._jobs.pop(lease_id, None)
        self._drivers.pop(lease_id, trio.CancelScope()).cancel()


class _Counted:
    """A stream that tells of each frame that arrives."""

    def __init__(self, stream: Stream, on_frame: Callable[[int], None]) -> None:
        self._stream = stream
        self._on_frame = on_frame

    async def send(self, data: bytes) -> None:
        await self._stream.send(data)

    async def receive(self) -> bytes:
        self._on_frame(len(frame := await self._stream.receive()))
        return frame


def _may_reach(peer: str, hosted: HostedJob, fields: Fields) -> bool:
    """The sellers of its group reach its declared ports, and nothing else."""
    if fields.raw.get("op") != "rank":
        return hosted.lease.agreement.buyer == peer
    group = hosted.job.spec.group
    return bool(
        group and fields.raw.get("port") in group.ports and any(m.seller == peer for m in group.members)
    )


def _is_member(peer: str, rank: int, job: Hosted, fields: Fields) -> bool:
    """A seller may hold ranks of several groups, so it names its own lease too."""
    group, said = job.spec.group, (peer, fields.raw.get("ownLease"))
    if not group or rank == group.rank or rank >= len(group.members) or job.number != fields.integer("job"):
        return False
    return (group.members[rank].seller, group.members[rank].lease) == said


def _no_such_job() -> CannotDo:
    return CannotDo("unknown_job", "the seller has no such job. It deletes one once its results are fetched.")


def _has_nothing_to_give(hosted: HostedJob, name: object) -> bool:
    """Until it has a container, a folder may hold half of what was sent."""
    return not hosted.job.image_id or (name == CHECKPOINT and hosted.status.state.is_final and hosted.torn)
