"""The jobs that this node has ordered."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from random import Random

import trio
from attrs import define

from gpumarket.jobs.checkpoint import Checkpoints, remove_tree
from gpumarket.jobs.log import Log
from gpumarket.jobs.trees.store import TreeStore
from gpumarket.lease.bid import Bid
from gpumarket.lease.jobs.job import NO_JOBS, JobState, runs_jobs_for
from gpumarket.lease.jobs.order import Happening, JobOrder, Run
from gpumarket.lease.jobs.trees import NOTHING, Attachments, Tree
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.table import State
from gpumarket.lease.token import Token
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.preference import Preference
from gpumarket.node.buyer_jobs.bid_link import BidLink
from gpumarket.node.buyer_jobs.blame import JobBlame
from gpumarket.node.buyer_jobs.forwarding import Forwarding
from gpumarket.node.buyer_jobs.job_client import JobClient, NewJobClient
from gpumarket.node.buyer_jobs.job_files import JobFiles
from gpumarket.node.buyer_jobs.job_history import JobHistory
from gpumarket.node.buyer_jobs.job_record import JobRecord
from gpumarket.node.buyer_jobs.runner import Runner
from gpumarket.node.buyer_jobs.snapshots import Snapshots
from gpumarket.node.buyer_jobs.volumes import Volumes
from gpumarket.node.core.faults import Faults
from gpumarket.node.core.ids import digits_of, new_id, only
from gpumarket.node.core.journal import Journal
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.jsontext import dump_json
from gpumarket.records.keys import short_id
from gpumarket.records.units import DAY_MS, HOUR_MS
from gpumarket.schema.fields import Json
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

KEEP_FILES_MS = 7 * DAY_MS  # The copies of a finished job's log and checkpoint.

_JUST_ORDERED_MS = 1000  # A snapshot is pinned a moment before its job exists.


@define(eq=False, slots=False)
class JobRegistry:
    """Owns a `Runner` for each unfinished job. The same Idempotency-Key never orders a second job."""

    _clock: Clock
    _random: Random
    _store: Store
    _faults: Faults
    _job_folder: Path
    _is_private: bool
    _journal: Journal
    _new_client: NewJobClient
    _buyer: Buyer
    _bid_link: BidLink
    _trees: TreeStore
    snapshots: Snapshots
    _nursery: trio.Nursery

    def __attrs_post_init__(self) -> None:
        self._bid_link.watchers.append(self._wake)
        self._journal.watchers.append(lambda _old, new: self._notice(new))
        self._buyer.payers.watchers.append(self._notice)
        self.runners: dict[str, Runner] = {}
        self.watchers: list[Callable[[], None]] = []  # Told when a job that had volumes has ended.
        self.end_watchers: list[Callable[[Run], None]] = []
        self.tree_users: list[Callable[[], Iterable[Tree]]] = []  # Of trees that later jobs will need.
        self.forwarding = Forwarding(self._clock, self._nursery)
        self.volumes = Volumes(self._clock, self._trees, lambda: (each.run for each in self.runners.values()))
        self._history = JobHistory(self._clock, self._store)
        self._blame = JobBlame(self._buyer.records, self._history)
        for run in self._store.runs.unfinished():
            self.drive(run, {})

    def _notice(self, new: Lease) -> None:
        for runner in self.runners.values() if new.role is Role.BUYER else ():
            if runner.run.leases[-1:] == (new.id,):
                runner.notice()

    def has_key(self, key: str, token: str | None) -> bool:
        return bool(self._store.runs.starting_with(new_id(self._random, key, token)))

    def submit(
        self,
        given: Json,
        held: Lease | None = None,
        key: str | None = None,
        token: str | None = None,
        attached: Attachments = NOTHING,
    ) -> Run:
        """With the same `key` again it is the same job."""
        order = JobOrder.of(given)
        run_id = new_id(self._random, key, token)
        for earlier in self._store.runs.starting_with(run_id):
            if earlier.order != order:
                raise BadInput("this Idempotency-Key was used for another job.", "idempotency_mismatch")
            return earlier
        if held:
            self._check_held(held, order)
        if obstacle := self.volumes.in_the_way(order, token):
            raise CannotDo(
                "in_use", f"{obstacle}. Stop that one, queue with --wait, or only read it, with :ro."
            )
        events = (Happening(self._clock.now_ms(), JobState.PENDING, ""),)
        allowance = None if held else (order.limits.term_ms, order.limits.budget)
        with self._store.atomic():
            number = self._store.runs.add(run_id, dump_json(given), token)
            run = Run(
                number,
                run_id,
                order,
                leases=(held.id,) if held else (),
                allowance=allowance,
                events=events,
                token=token,
                has_unsaved_volumes=bool(held) and order.writes_volumes,
            ).with_attachments(attached)
            self._store.runs.save(run)
        self.drive(run, attached.secrets)
        return run

    def add_for_bid(
        self, given: Json, bid_id: str, rank: int, token: str | None, attached: Attachments
    ) -> Run:
        """Inside the transaction that saves the bid. The caller drives it after that."""
        run_id = new_id(self._random, None, token)
        number = self._store.runs.add(run_id, dump_json(given), token)
        events = (Happening(self._clock.now_ms(), JobState.PENDING, ""),)
        run = Run(number, run_id, JobOrder.of(given), allowance=(None, None), events=events, token=token)
        self._store.runs.save(run := replace(run.with_attachments(attached), bid=bid_id, rank=rank))
        return run

    def in_the_way(self, bid: Bid) -> str | None:
        runner = self.runners.get(bid.jobs[0]) if bid.jobs else None
        return self.volumes.in_the_way(runner.run.order, bid.token, runner.run.number) if runner else None

    def preference(self, bid: Bid) -> Preference | None:
        runner = self.runners.get(bid.jobs[0]) if bid.jobs else None
        return runner.renter.preference() if runner else None

    def note_works(self, run: Run, seller: str) -> None:
        """For a job that is not meant to finish."""
        self._blame.note_works(run, seller)
        with suppress(StoreError), self._store.atomic():
            self._history.save()

    def find(self, prefix: str, token: Token | None = None) -> Run:
        """By the start of its id, or of that of one of its leases or of its bid. That names its first rank."""
        store, digits = self._store, digits_of(prefix, "job")
        if len(digits) == 24 and (exact := store.runs.starting_with(digits, token)):
            return exact[0]  # A caller's key can give a job the id of a bid.
        on_leases = (
            store.runs.last_on(lease.id, token)
            for lease in store.leases.starting_with(f"sha256:{digits}", token)
        )
        found = {run.id: run for run in (*store.runs.starting_with(digits, token), *filter(None, on_leases))}
        for bid in store.bids.starting_with(digits, token):
            # A bid with no job of its own has the one that was put on its lease.
            own = [run for job in bid.jobs[:1] for run in store.runs.starting_with(job, token)]
            put_on = (store.runs.last_on(lease, token) for lease in bid.current[:1])
            found |= {run.id: run for run in own or filter(None, put_on)}
        return only(list(found.values()), prefix, "job")

    async def cancel(self, run: Run) -> Run:
        """Returns once it has stopped, or after a few seconds if its seller is out of reach."""
        if (runner := self.runners.get(run.id)) and not runner.run.state.is_final:
            runner.cancel()
            for _ in range(300):
                if not runner.run.state.is_final:
                    await self._clock.sleep(50)
        return self.find(run.id)

    def client(self, run: Run) -> JobClient:
        """To where it is now, or was last."""
        lease = self._store.leases.get(run.leases[-1]) if run.leases and not run.allowance else None
        if lease is None:
            raise CannotDo("not_running", f"the job is {run.state}, and has no seller.")
        return self._new_client(lease.agreement, run.number)

    async def note_fetched(self, run: Run) -> None:
        """Its user has copied all of /out, so the seller may delete the job's files."""
        if run.finished and run.results == "left":
            with suppress(NoAnswer, CannotDo):
                await self.client(run).call("done")
                with self._store.atomic():
                    self._store.runs.save(replace(run, results="fetched"))

    def log(self, run: Run, attempt: int) -> Log:
        return Log(self._job_folder / run.id / f"log-{attempt}")

    def checkpoint(self, run: Run) -> Path | None:
        return Checkpoints(self._job_folder / run.id / "checkpoint").latest()

    async def run(self) -> None:
        """Delete the logs and checkpoints of jobs that finished long ago."""
        while True:
            await self._clock.sleep(HOUR_MS)
            for folder in sorted(self._job_folder.glob("*")):
                with self._faults.contain("job", folder.name):
                    for run in self._store.runs.starting_with(folder.name):
                        if run.finished and self._clock.now_ms() - run.events[-1].at_ms > KEEP_FILES_MS:
                            await self._trees.pin(
                                dropping=[pin.name for pin in self._trees.pins(f"job/{run.id}/")]
                            )
                            await remove_tree(folder)
            with suppress(CannotDo):
                self._history.prune()
                await self.snapshots.prune(self.trees_in_use())
                await self._trees.sweep()

    async def forget_snapshots(self) -> None:
        """Of finished jobs. Their checkpoints stay."""
        await self.snapshots.prune(self.trees_in_use(), _JUST_ORDERED_MS)
        await self._trees.sweep()

    def trees_in_use(self) -> set[Tree]:
        runs = [runner.run for runner in self.runners.values()]
        sent = {each.tree for run in runs for each in run.trees.values()}
        sent |= {tree for kept in self.tree_users for tree in kept()}
        return sent | {each.tree for run in runs for each in run.checkpoints}

    def _wake(self, bid: Bid) -> None:
        for runner in filter(None, map(self.runners.get, bid.jobs)):
            runner.notice()

    def _check_held(self, lease: Lease, order: JobOrder) -> None:
        offer = lease.agreement.offer
        if lease.role is not Role.BUYER or lease.state is not State.RUNNING or lease.agreement.limits.for_job:
            raise CannotDo(
                "not_running", f"the lease {short_id(lease.id)} is not a running one that `rent` took."
            )
        if not (offer and runs_jobs_for(offer, lease.agreement, self._is_private)):
            raise CannotDo("no_jobs", NO_JOBS)
        if order.request.overrides and not (offer.jobs and offer.jobs.overrides):
            raise CannotDo(
                "no_jobs",
                "this lease's seller has a gpumarket too old for --workdir, --entrypoint and --user.",
            )
        if order.request.trees and not (offer.jobs and offer.jobs.trees):
            raise CannotDo("no_jobs", "this lease's seller has a gpumarket too old for this job's options.")
        if any(runner.run.leases[-1:] == (lease.id,) for runner in self.runners.values()):
            raise CannotDo(
                "occupied", "another job is on this lease, or its results are still being fetched."
            )

    def drive(self, run: Run, secrets: Mapping[str, str]) -> None:
        def on_end() -> None:
            for watcher in self.watchers if run.order.sources else ():
                watcher()
            for end_watcher in self.end_watchers:
                end_watcher(record.run)

        clock, history, folder = self._clock, self._history, self._job_folder
        record = JobRecord(clock, self._store, history, on_end, secrets, run)
        files = JobFiles(clock, self._trees, self.snapshots, self.volumes, history, folder, record)
        runner = self.runners[run.id] = Runner(
            clock,
            self._store,
            folder,
            self._new_client,
            self._buyer,
            self._bid_link,
            history,
            self._blame,
            files,
            record,
        )

        async def drive() -> None:
            await self._faults.see_through("job", run.id, runner.drive, runner.fail)
            del self.runners[run.id]
            with suppress(CannotDo):
                await self._trees.tidy()

        self._nursery.start_soon(drive)
