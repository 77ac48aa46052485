"""What a program can ask of its node. `AsyncMarket` awaits these, and `Market` runs them blocking."""

import base64
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar, Unpack

from gpumarket.client import keywords
from gpumarket.client.conversions import Duration, location, seconds
from gpumarket.client.events import EventStream
from gpumarket.client.files import Files
from gpumarket.client.keywords import Location, order_of, translated
from gpumarket.client.pending import Pending
from gpumarket.client.pool_calls import PoolCalls
from gpumarket.client.routes import AsyncClient
from gpumarket.client.transport.caller import Caller
from gpumarket.client.values import (
    Bid,
    Cancellable,
    Job,
    Lease,
    Match,
    Output,
    Price,
    Proof,
    Result,
    Volume,
    id_of,
)
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion
from gpumarket.schema.events import KINDS
from gpumarket.schema.fields import Json

H = TypeVar("H", bound=Cancellable)

_LONGEST_NAP_S = 0.5


class MarketCalls(PoolCalls):
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._api = AsyncClient(caller)
        self._files = Files(caller)
        self._outputs: dict[str, Path] = {}  # Where `wait` puts staged results, by job or batch.

    async def status(self) -> Json:
        """The node, as `gpumarket status --json` shows it."""
        return {**await self._api.status()}

    async def search(self, **request: Unpack[keywords.Search]) -> list[Match]:
        """The asks that match, cheapest first."""
        found = await self._api.search(order_of(request, keywords.Search))
        return [*map(Match._read, found)]

    async def prices(
        self, gpu: str | Sequence[str] | None = None, *, history: Duration | None = None
    ) -> list[Price]:
        """What each kind of card costs. With `history`, `json["history"]` goes back that far."""
        history_ms = None if history is None else int(1000 * seconds("history", history))
        models = order_of({"gpu": gpu}, keywords.Wanted).get("gpu", ())
        return [*map(Price._read, await self._api.prices(models, history_ms))]

    def rent(self, **order: Unpack[keywords.Rent]) -> Pending[Lease]:
        """Takes the best match, and gives the running lease. A `with` releases it on the way out."""
        return Pending(self._api, Lease, order_of(order, keywords.Rent))

    async def lease(self, lease: Lease | str) -> Lease:
        """The lease as it is now."""
        return Lease._read(await self._api.lease(id_of(Lease, lease)))

    async def leases(
        self, *, live: bool = False, limit: int | None = None, before: Lease | str | None = None
    ) -> list[Lease]:
        """Oldest first. `limit` keeps the newest, and `before` only those that are older than that one."""
        found = await self._api.leases(limit, bool(live), id_of(Lease, before) if before else None)
        return [*map(Lease._read, found)]

    async def release(self, lease: Lease | str) -> Lease:
        """Ends a lease. One that has ended is returned as it is."""
        return Lease._read(await self._api.release(id_of(Lease, lease)))

    async def prove(self, lease: Lease | str) -> Proof:
        """Challenges a running lease's cards. It raises `CannotDo` only if no proof can be made."""
        return Proof._read(await self._api.prove(id_of(Lease, lease)))

    def run(self, **order: Unpack[keywords.Run]) -> Pending[Job]:
        """Orders a job, and gives it once its folders are read. A `with` cancels it on the way out."""
        return self._with_files(Job, order_of(order, keywords.Run))

    async def job(self, job: Job | Bid | str, *, rank: int | None = None) -> Job:
        """The job as it is now. With `rank`, here and wherever else it is a keyword, that rank of its group."""
        if rank is not None and (type(rank) is not int or rank < 0):
            raise BadInput(f"rank is {quoted(rank)}, but must be a whole number from 0.")
        return Job._read(await self._api.job(await self._job_id(job), rank))

    async def jobs(
        self, *, live: bool = False, limit: int | None = None, before: Job | str | None = None
    ) -> list[Job]:
        """Oldest first. `limit` keeps the newest, and `before` only those that are older than that one."""
        found = await self._api.jobs(limit, bool(live), id_of(Job, before) if before else None)
        return [*map(Job._read, found)]

    async def wait(self, job: Job | str, *, timeout: Duration | None = None) -> Job:
        """Until the job has ended, well or not, and its results are in its `outputs`."""
        found = await self._until(lambda: self.job(job), lambda found: found.finished, timeout)
        if found.results == "staged" and found.id in self._outputs:
            await self.download(found, "/out", self._outputs[found.id])
            found = await self.job(found)
        self._outputs.pop(found.id, None)
        return found

    async def logs(self, job: Job | Bid | str, *, rank: int | None = None) -> str:
        """What the job has printed so far, on both channels."""
        pieces = [piece.data async for piece in self._output(job, rank, False)]
        return b"".join(pieces).decode(errors="replace")

    def follow(self, job: Job | Bid | str, *, rank: int | None = None) -> AsyncIterator[Output]:
        """What the job prints, from its start until it has ended."""
        return self._output(job, rank, True)

    async def upload(
        self, job: Job | Bid | str, local: Location, remote: str, *, rank: int | None = None
    ) -> None:
        """Copies a file, or what a folder holds, into a job's /in, /out or /checkpoint."""
        await self._files.put(await self._job_id(job, rank), Path(location(local)), remote)

    async def download(
        self, job: Job | Bid | str, remote: str, local: Location, *, rank: int | None = None
    ) -> None:
        """Copies the other way. Called again, either goes on where it was cut off."""
        await self._files.get(await self._job_id(job, rank), remote, Path(location(local)))

    async def exec(
        self,
        job: Job | Bid | str,
        command: Sequence[str],
        *,
        stdin: bytes = b"",
        timeout: Duration | None = None,
        rank: int | None = None,
    ) -> Result:
        """Runs another command in a running job, with no shell, and waits for it. It is never repeated."""
        from gpumarket.client.transport.execution import execute

        if isinstance(command, str | bytes) or not command or not isinstance(stdin, bytes):
            raise BadInput("command must be a list of words, and stdin must be bytes.")
        if self._caller.backend.is_replaced:
            raise BadInput("a command travels over a WebSocket, which a given transport does not carry.")
        timeout_s, stop = float("inf") if timeout is None else seconds("timeout", timeout), threading.Event()
        job_id = await self._job_id(job, rank)
        try:
            run = partial(execute, self._caller.address, job_id, command, stdin, timeout_s, stop)
            return await self._caller.backend.work(run)
        finally:
            stop.set()

    async def volumes(self) -> list[Volume]:
        """Those of this token, by name."""
        return [*map(Volume._read, await self._api.volumes())]

    async def upload_to_volume(self, volume: str, local: Location, remote: str = "/") -> None:
        """Copies a file, or what a folder holds, into a volume, which is made if need be."""
        await self._files.copy_volume(volume, Path(location(local)), remote, put=True)

    async def download_from_volume(self, volume: str, remote: str, local: Location) -> None:
        """Copies the other way."""
        await self._files.copy_volume(volume, Path(location(local)), remote, put=False)

    async def delete_volume(self, volume: str) -> Volume:
        """Deletes it and all that it holds."""
        return Volume._read(await self._api.delete_volume(volume))

    async def cancel_job(self, job: Job | str) -> Job:
        """Stops a job, and ends the lease that was rented for it."""
        return Job._read(await self._api.cancel_job(id_of(Job, job)))

    def bid(self, **order: Unpack[keywords.Bid]) -> Pending[Bid]:
        """Leaves a standing bid with the node. A `with` cancels it, and ends its leases, on the way out."""
        return self._with_files(Bid, order_of(order, keywords.Bid))

    async def get_bid(self, bid: Bid | str) -> Bid:
        """The bid as it is now."""
        return Bid._read(await self._api.bid(id_of(Bid, bid)))

    async def bids(
        self, *, live: bool = False, limit: int | None = None, before: Bid | str | None = None
    ) -> list[Bid]:
        """Oldest first. `limit` keeps the newest, and `before` only those that are older than that one."""
        found = await self._api.bids(limit, bool(live), id_of(Bid, before) if before else None)
        return [*map(Bid._read, found)]

    async def change_bid(self, bid: Bid | str, **changes: Unpack[keywords.Change]) -> Bid:
        """Changes only what is named. None removes a limit."""
        return Bid._read(await self._api.change_bid(id_of(Bid, bid), translated(changes, keywords.Change)))

    async def cancel_bid(self, bid: Bid | str, *, leave: bool = False) -> Bid:
        """Cancels a bid, and ends its leases unless it is to `leave` them."""
        return Bid._read(await self._api.cancel_bid(id_of(Bid, bid), leave))

    async def filled(self, bid: Bid | str, *, timeout: Duration | None = None) -> Bid:
        """Until the bid has its leases. It raises `CannotDo` if the bid expires or is cancelled first."""
        found = await self._until(lambda: self.get_bid(bid), lambda found: found.state != "open", timeout)
        if found.state != "filled":
            raise CannotDo(
                found.state, f"the bid {found.id[:8]} is {found.state}. {found.detail or ''}".strip()
            )
        return found

    def events(self, *kinds: str, after: str | None = None, current: bool = False) -> EventStream:
        """What happens from now on, or `after` the event with that id. Without `kinds`, all of it.

        With `current` it begins with a reset, and all that is on sale or unfinished."""
        for kind in kinds:
            if kind not in KINDS:
                raise BadInput(f"{quoted(kind)} is not a kind of event.{suggestion(str(kind), KINDS)}")
        return EventStream(self._caller, after, kinds or KINDS, current)

    async def sleep(self, duration: Duration) -> None:
        """Waits on the market's clock, which in a practice market is not the real one."""
        await self._caller.backend.sleep(seconds("duration", duration))

    def _with_files(self, kind: type[H], order: Json) -> Pending[H]:
        def note(held: H) -> None:
            if "outputs" in order and not self._caller.address.home:
                jobs = held.jobs if isinstance(held, Bid) else (held.id,)
                for rank, job_id in enumerate(jobs):
                    self._outputs[job_id] = Path(order["outputs"], f"rank-{rank}" if len(jobs) > 1 else "")

        return Pending(self._api, kind, order, self._files.staged, note)

    async def _until(
        self, look: Callable[[], Awaitable[H]], is_there: Callable[[H], bool], timeout: Duration | None
    ) -> H:
        backend, nap_s = self._caller.backend, 0.02
        until_s = backend.now_s() + (float("inf") if timeout is None else seconds("timeout", timeout))
        while not is_there(found := await look()):
            if (left_s := until_s - backend.now_s()) <= 0:
                name = f"the {type(found).__name__.lower()} {found.id[:8]}"
                raise CannotDo("timeout", f"{name} is still {found.state} after {timeout}, and goes on.")
            await backend.sleep(min(left_s + 0.001, nap_s := min(nap_s * 1.3, _LONGEST_NAP_S)))
        return found

    async def _job_id(self, job: Job | Bid | str, rank: int | None = None) -> str:
        if rank is not None:
            return (await self.job(job, rank=rank)).id
        return job.id if isinstance(job, Bid) else id_of(Job, job)

    async def _output(self, job: Job | Bid | str, rank: int | None, follow: bool) -> AsyncIterator[Output]:
        job_id, cursor, is_last = await self._job_id(job, rank), "0.0", not follow
        while True:
            log = await self._api.log(job_id, cursor)
            cursor = log["next"]
            for piece in log["output"]:
                yield Output(channel=piece["channel"], data=base64.b64decode(piece["base64"]))
            if not log["output"]:
                if is_last:
                    return
                if not (is_last := (await self.job(job_id)).finished):
                    await self._caller.backend.sleep(_LONGEST_NAP_S / 2)
