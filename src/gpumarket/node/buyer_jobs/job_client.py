"""The buyer's client for one job at one seller."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path, PurePosixPath

import trio
from attrs import define

from gpumarket.jobs.folder import Folder
from gpumarket.jobs.receiving import Receiver
from gpumarket.jobs.sending import send
from gpumarket.jobs.transfer import MAX_BATCH, Progress
from gpumarket.jobs.wire import Wire, read_message
from gpumarket.lease.agreement import Agreement
from gpumarket.lease.jobs.job import JOB_PROTOCOL, STREAM_PROTOCOL, JobStatus
from gpumarket.market.offers.terms import JobTerms
from gpumarket.node.buyer.lease_client import TIMEOUT_MS, addrs_of
from gpumarket.node.gossip.feed import Feed
from gpumarket.ports.network import Network, NoAnswer, Stream
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.packing import pack

PASSING = ("busy", "changed")  # Refusals that are worth another try.


_SILENT_FOR_S = 900  # A seller may be reading or writing all of a job's disk.


class _TimedStream:
    """So that a seller which stays connected and says nothing cannot hold a job, or its volume, for ever."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._scope = trio.CancelScope()

    async def send(self, data: bytes) -> None:
        await self._stream.send(data)
        self._scope.deadline = trio.current_time() + _SILENT_FOR_S

    async def receive(self) -> bytes:
        """What it sends meanwhile counts too, since a receiver has nothing to say while data comes."""
        with trio.move_on_after(_SILENT_FOR_S) as self._scope:
            return await self._stream.receive()
        raise CannotDo("no_answer", "the seller has been silent for too long.")


@define(eq=False, slots=False)
class JobClient:
    """Calls one job at one seller. Each call raises `NoAnswer`, or `CannotDo` with the seller's code."""

    _network: Network
    _feed: Feed
    _agreement: Agreement
    _number: int

    def __attrs_post_init__(self) -> None:
        self.seller = self._agreement.seller
        self._name = {"lease": self._agreement.id, "job": self._number}
        offer = self._agreement.offer
        self.terms = (offer and offer.jobs) or JobTerms()
        self.disk_bytes = self.terms.disk_mb * 2**20

    async def call(self, op: str, **more: object) -> JobStatus:
        message, addrs = pack({"op": op, **self._name, **more}), addrs_of(self._feed, self._agreement)
        answer = await self._network.request(
            self._agreement.seller, JOB_PROTOCOL, message, addrs=addrs, timeout_ms=TIMEOUT_MS
        )
        try:
            return JobStatus.read(read_message(answer))
        except BadInput as error:
            raise NoAnswer(f"its answer made no sense: {error}") from None

    @asynccontextmanager
    async def open(self, op: str, **more: object) -> AsyncIterator[Wire]:
        addrs = addrs_of(self._feed, self._agreement)
        async with self._network.open_stream(self._agreement.seller, STREAM_PROTOCOL, addrs=addrs) as stream:
            wire = Wire(stream if op in ("exec", "forward", "tunnel", "tasks") else _TimedStream(stream))
            await wire.tell(op=op, **self._name, **more)
            try:
                yield wire
            except BadInput as error:
                raise CannotDo("bad_answer", f"the seller sent what it may not: {error}") from None

    async def has_results(self) -> bool:
        async with self.open("get", path="out") as wire:
            await wire.hear()
            return len((await wire.hear()).items("entries", MAX_BATCH)) > 1

    async def put(self, source: Path, path: str, progress: Progress) -> None:
        async with self.open("put", path=path, name=source.name or None) as wire:
            await send(wire, Folder.at(source), progress)

    async def get(self, path: str, target: Path, progress: Progress) -> None:
        """The job's three folders are folders, whatever a seller sends for them."""
        parts = PurePosixPath(path.lstrip("/")).parts
        async with self.open("get", path=path) as wire:
            receiver = Receiver(wire, Folder.at(target), progress, 2 * self.disk_bytes)
            await receiver.run(parts[-1] if len(parts) > 1 else None, durably=True)


NewJobClient = Callable[[Agreement, int], JobClient]  # From the lease and the job's number.
