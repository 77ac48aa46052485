"""Drives one job on the seller, from its image to the deletion of its files.

Each step is saved before the next, and can be taken again, so a restart takes it up where it was.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import trio
from attrs import define

from gpumarket.jobs.throttle import Throttle
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.group import Group
from gpumarket.lease.jobs.job import KEEP_RESULTS_MS, RAN_ITS_COURSE, Cause, JobState, JobStatus, status_after
from gpumarket.lease.jobs.order import Hosted
from gpumarket.lease.jobs.pace import Pace
from gpumarket.lease.lease import Lease
from gpumarket.lease.serving import GRACE_MS
from gpumarket.market.offers.resources import supplied
from gpumarket.market.offers.terms import JobTerms
from gpumarket.node.seller.card_work import CardWork
from gpumarket.node.seller.live_leases import TICK_MS, LiveLeases
from gpumarket.node.seller.unpaid_limit import UnpaidLimit
from gpumarket.node.seller_jobs.group_network import LINGER_MS, GroupNetwork
from gpumarket.node.seller_jobs.job_image import JobImage
from gpumarket.node.seller_jobs.rank_links import AddrsOf, RankLinks
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.machine import Allotment, Exit, Sandbox
from gpumarket.ports.network import Network
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.keys import KEY_PREFIX, short_id
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

_SLACK_MS = GRACE_MS + TICK_MS  # So that a daemon that lives ends the lease before the keeper ends the job.
_FREE_WITHIN_MS = 3000
_LEAST_RUN_MS = 2  # To its buyer, a lease that served 0 ms is one that never started.


@define(eq=False, slots=False)
class HostedJob:
    """Owns one buyer's job on this machine. It is billed only while its container runs, and its cards are free
    only once that is gone."""

    _clock: Clock
    _store: Store
    _sandbox: Sandbox
    _live_leases: LiveLeases
    _unpaid_limit: UnpaidLimit
    _card_work: CardWork
    _network: Network
    _addrs_of: AddrsOf
    job: Hosted
    lease: Lease

    def __attrs_post_init__(self) -> None:
        offer = self.lease.agreement.offer
        self.terms = (offer and offer.jobs) or JobTerms()
        self._pace = Pace()
        self._input_bytes = 0
        self._released_ms: int | None = None
        self._has_image = self._has_failed = self._is_starting = self._is_wiping = False
        # Whether its checkpoint may have been left half written. That is assumed until its exit says otherwise.
        self.torn = True
        self.secrets: dict[str, str] = {}  # They are stored nowhere.
        self.buyer = self.lease.agreement.buyer.removeprefix(KEY_PREFIX)
        on_bytes = partial(self._note_moved, "image")
        self.image = JobImage(self._clock, self._sandbox, self.buyer, self.lease.id, self.job.spec, on_bytes)
        self.streams: set[trio.CancelScope] = set()
        self.tunnels: dict[trio.CancelScope, tuple[Alarm, bool]] = {}  # Each with whether it drains.
        self.throttle = Throttle(self._clock, self.terms.bandwidth_mbps)
        group, parts = self.job.spec.group, (self._clock, self._network, self._sandbox, self._addrs_of)
        self._links = RankLinks(*parts, self.throttle, group) if group and group.ports else None
        self.network = GroupNetwork(*parts, self.throttle, group) if group and group.has_network else None
        self.rank_streams: dict[trio.CancelScope, str] = {}  # To its declared ports, each with its seller.
        self._kill_ms: int | None = None  # On the steady clock, once SIGTERM has been held back.
        self._notice_left_ms: int | None = None  # Once it has been sent.
        self.erased = trio.Event()
        self._freed = trio.Event()
        self._alarm = Alarm(self._clock)
        self._preparing = trio.CancelScope()
        if self.job.occupying:
            self._live_leases.set_occupied(self.lease, True)
        if self.job.status.has_inputs:
            self.image.has_arrived.set()

    @property
    def status(self) -> JobStatus:
        status = self.job.status._replace(has_image=self._has_image, has_talked=self._has_talked)
        if status.state is JobState.RUNNING:
            return status._replace(is_setting_up=self.job.is_setting_up or self._is_starting)
        return self.image.with_progress(
            status._replace(is_preparing=(self._is_wiping or self._is_starting) and not status.state.is_final)
        )

    @property
    def _has_talked(self) -> bool:
        return self.job.status.has_talked or bool(self.network and self.network.has_talked)

    @property
    def _is_unwanted(self) -> bool:
        return self.lease.ended or self.job.cancelled

    @property
    def ending(self) -> str | None:
        """Why it is being stopped, or has stopped."""
        return (self.lease.reason and str(self.lease.reason)) or (
            Reason.RELEASED.value if self.job.cancelled else None
        )

    @contextmanager
    def tunnelled(self, scope: trio.CancelScope, alarm: Alarm, *, drains: bool) -> Iterator[None]:
        """While a tunnel that drains is open, the job's notice passes with no SIGTERM, so that its requests finish."""
        self.tunnels[scope] = alarm, drains
        try:
            yield
        finally:
            del self.tunnels[scope]
            self._alarm.ring()

    def notice(self, lease: Lease) -> None:
        if lease.reason == Reason.RELEASED and not self.lease.ended:
            self._released_ms = self._clock.steady_ms()
        self.lease = lease
        if self._is_unwanted:
            self._preparing.cancel()
            self._alarm.ring()
            for alarm, _ in self.tunnels.values():
                alarm.ring()

    def note_input(self, size: int) -> None:
        self._input_bytes += size
        self._note_moved(
            "inputs",
            self._input_bytes
            if self.job.spec.sent_image
            else min(self._input_bytes, 2 * self.terms.disk_mb * 2**20),
        )

    def change(self, **changes: Any) -> None:
        store, new = self._store, replace(self.job, **changes)
        if new != self.job:
            with store.atomic():
                store.hosted.save(new)
                store.leases.free_cards(new.lease_id)
            self.job = new
            if new.status.has_inputs:
                self.image.has_arrived.set()
            self._alarm.ring()
            self.notice(self.lease)

    def regroup(self, group: Group) -> None:
        if not ((old := self.job.spec.group) and old.can_become(group)):
            raise BadInput("only the other members of a job's group can be replaced.")
        if group.version <= old.version:
            return
        self.change(spec=replace(self.job.spec, group=group))
        if self._links:
            self._links.group = group
        if self.network:
            self.network.regroup(group)
        for scope, seller in self.rank_streams.items():
            if all(member.seller != seller for member in group.members):
                scope.cancel()

    async def wait_until_free(self) -> None:
        """For a moment, if it is over and its container is still being removed."""
        if self.status.state.is_final and self.job.occupying:
            await self._clock.sleep(_FREE_WITHIN_MS, self._freed)

    def fail(self) -> None:
        self._has_failed = True
        if self.lease.agreement.limits.for_job:
            self._live_leases.finish(self.lease.id, Reason.FAILED)

    async def run(self, on_gone: Callable[[], None]) -> None:
        """It lasts as long as its lease does, so that a late copy of its order cannot start it again."""
        async with trio.open_nursery() as self._nursery:
            while not await self._try_to_see_through():
                await self._clock.sleep(TICK_MS)
        on_gone()

    async def _try_to_see_through(self) -> bool:
        try:
            await self._see_through()
        except CannotDo as error:
            log.warning("the job of the lease %s will be attended again: %s", short_id(self.lease.id), error)
            return False
        return True

    async def _see_through(self) -> None:
        lease_id, clock = self.lease.id, self._clock
        if not self.status.state.is_final:
            status = self._give_up() if self._has_failed else await self._work()
            if self.lease.agreement.limits.for_job:
                self._live_leases.finish(lease_id, _reason_for(status))
            self.secrets = {}
            self.change(status=status._replace(has_talked=self._has_talked))
        if self.network:  # Only a job that exited by itself gets time for its last packets.
            has_exited = self.status.state is JobState.COMPLETED or self.status.cause == Cause.EXIT
            self._nursery.start_soon(self.network.close_after, LINGER_MS if has_exited else 0)
        if self.lease.agreement.limits.for_job:
            self._live_leases.finish(lease_id, _reason_for(self.status))
        if self.job.occupying:
            self.torn = (await self._sandbox.attend(lease_id)).torn
            await self._sandbox.remove(lease_id)
            self.change(occupying=False)
            self._live_leases.set_occupied(self.lease, False)
            self._freed.set()
        while self.job.keep_until_ms is None or clock.now_ms() < self.job.keep_until_ms:
            if self.lease.ended and self.job.keep_until_ms is None:
                self.change(keep_until_ms=clock.now_ms() + KEEP_RESULTS_MS)
            await self._alarm.sleep(60_000)
        for stream in self.streams:
            stream.cancel()
        await self._sandbox.erase(lease_id, self.image.keys if self.job.spec.no_cache else None)
        self.erased.set()
        while not self.lease.ended:
            await self._alarm.sleep()
        with self._store.atomic():
            self._store.hosted.delete(lease_id)

    def _give_up(self) -> JobStatus:
        if self.job.occupying:
            self._sandbox.set_deadline(self.lease.id, 0, self.terms.notice_ms)
        return JobStatus.failure(Cause.SANDBOX, "the seller's gpumarket failed.")

    async def _work(self) -> JobStatus:
        try:
            if not self.job.occupying:
                await self._prepare()
            # A restart may have come between its set-up and its command.
            may_be_due = self.status.state is JobState.PENDING or self.job.spec.setup
            if self.job.occupying and not self._is_unwanted and may_be_due:
                await self._start()
            if self.job.occupying and self.job.is_setting_up and (failure := await self._set_up()):
                return failure
        except StoreError:
            raise
        except CannotDo as error:
            return JobStatus.failure(error.code, str(error))
        if not self.job.occupying:
            return self._stopped(None)
        has_exited = trio.Event()
        if self._links:
            self._nursery.start_soon(self._links.serve, self.lease.id, has_exited)
        if self.network:
            self._nursery.start_soon(self.network.run, self.lease.id)
        self.secrets = {}
        exited = await self._attend()
        has_exited.set()
        return self._outcome(exited)

    async def _attend(self) -> Exit:
        async def attend() -> Exit:
            await trio.lowlevel.checkpoint()  # Billing begins beside this.
            await self._clock.sleep(_LEAST_RUN_MS)
            return await self._sandbox.attend(self.lease.id)

        exited = await self._while_running(attend)
        if self._released_ms is not None:
            self._unpaid_limit.note_notice(self.lease, self._clock.steady_ms() - self._released_ms)
        self.torn = exited.torn
        return exited

    async def _set_up(self) -> JobStatus | None:
        """Sees the set-up command through, and starts the job on the image that it made. Or says why not."""

        if (exited := await self._attend()).cause:
            return self._outcome(exited)
        if exited.code:
            detail = f"its set-up command exited with {exited.code}."
            return JobStatus(JobState.FAILED, Cause.SETUP, detail, exited.code)
        keep_image = partial(self.image.keep_set_up, self.job.image_id or "", self._allotment().devices)
        await self._save_set_up(await self._while_running(keep_image))
        if self._is_unwanted:
            return self._stopped(None)
        await self._start()
        return None

    async def _save_set_up(self, image_id: str) -> None:
        """Its command may start only once this is saved, or a restart would take that for its set-up."""
        while self.job.is_setting_up:
            try:
                self.change(image_id=image_id, is_setting_up=False)
            except StoreError as error:
                log.warning("a job waits unbilled, since its set-up cannot be saved: %s", error)
                self._live_leases.pause_billing(self.lease.id, True)
                await self._clock.sleep(TICK_MS)
        self._live_leases.pause_billing(self.lease.id, False)

    async def _prepare(self) -> None:
        self._preparing = trio.CancelScope()
        self.notice(self.lease)
        with self._preparing:
            registries = self._live_leases.listings.registries(self.lease.agreement.offer_id)
            image_id, is_setting_up = await self.image.get(registries, self._allotment().devices)
            self._has_image = self.job.spec.group is not None
            while not self.job.status.has_inputs:
                await self._alarm.sleep()
            self._is_wiping = True
            async with self._card_work.wiped_for(self.lease):
                self._is_wiping = False
                if not self._is_unwanted:
                    self.change(image_id=image_id, occupying=True, is_setting_up=is_setting_up)
                    self._live_leases.set_occupied(self.lease, True)

    async def _start(self) -> None:
        """Its deadline is moved on meanwhile, since a start may take longer than has been paid for."""
        self._set_deadline()
        spec = self.job.spec if self.job.is_setting_up else replace(self.job.spec, setup=None)
        start = partial(
            self._sandbox.start, self.lease.id, self.job.image_id or "", spec, self._allotment(), self.secrets
        )
        try:
            self._is_starting = True
            await self._while_running(start, has_begun=False)
        except CannotDo:
            self._sandbox.set_deadline(self.lease.id, 0, 0)
            raise
        finally:
            self._is_starting = False

    async def _while_running(self, act: Callable[[], Awaitable[T]], *, has_begun: bool = True) -> T:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(self._keep_running, has_begun=has_begun))
            try:
                return await act()
            except CannotDo as error:  # Or the nursery would wrap it.
                failure = error
            finally:
                nursery.cancel_scope.cancel()
        raise failure

    async def _keep_running(self, *, has_begun: bool = True) -> None:
        while True:
            try:
                self._set_deadline()
                if has_begun and not self._is_unwanted:
                    self._live_leases.begin_billing(self.lease.id)
                    self.change(
                        status=self.job.status._replace(state=JobState.RUNNING, has_talked=self._has_talked)
                    )
            except CannotDo as error:
                log.warning("a job goes on, but its state cannot be saved: %s", error)
            await self._alarm.sleep(TICK_MS)

    def _set_deadline(self) -> None:
        lease_id, notice_ms, now_ms = self.lease.id, self.terms.notice_ms, self._clock.steady_ms()
        if not self._is_unwanted:
            self._sandbox.set_deadline(
                lease_id, self._live_leases.paid_until_ms(lease_id) + _SLACK_MS, notice_ms
            )
        elif self._notice_left_ms is None and any(drains for _, drains in self.tunnels.values()):
            self._kill_ms = self._kill_ms or now_ms + notice_ms
            self._sandbox.set_deadline(lease_id, self._kill_ms, 0)
        else:
            if self._notice_left_ms is None:
                self._notice_left_ms = max(0, self._kill_ms - now_ms) if self._kill_ms else notice_ms
            self._sandbox.set_deadline(lease_id, 0, self._notice_left_ms)

    def _note_moved(self, what: str, count: int) -> None:
        if self.status.state is JobState.PENDING:
            self._pace.note(what, count, self._clock.steady_ms())
            self._live_leases.excuse(self.lease.id, self._pace.moving_ms)

    def _allotment(self) -> Allotment:
        size, offer = self.lease.agreement.size, self.lease.agreement.offer
        assert offer, "a job is admitted only on an offer with job terms"
        devices = self._store.leases.devices_of(self.lease.id)
        _, vcpu, ram_mb = supplied(offer, size)
        return Allotment(devices, vcpu, ram_mb, self.terms.disk_mb)

    def _outcome(self, exited: Exit) -> JobStatus:
        if exited.cause is None:
            if not exited.code:
                return JobStatus(JobState.COMPLETED, exit_code=0)
            return JobStatus(JobState.FAILED, Cause.EXIT, f"it exited with {exited.code}.", exited.code)
        if exited.cause == Cause.MEMORY:
            detail = f"it was killed, as happens past its {self._allotment().ram_mb} MiB of memory."
        elif exited.cause == Cause.DISK:
            detail = f"it filled its {self.terms.disk_mb} MiB of disk."
        else:
            return self._stopped(exited.code)
        return JobStatus(JobState.FAILED, exited.cause, detail, exited.code)

    def _stopped(self, code: int | None) -> JobStatus:
        reason = Reason.RELEASED if self.job.cancelled else self.lease.reason
        return status_after(reason, self.lease.why)._replace(exit_code=code)


def _reason_for(status: JobStatus) -> Reason:
    """A lease is completed when its job has run its course, well or badly, and failed when that never began."""
    if status.cause in (None, *RAN_ITS_COURSE):
        return Reason.COMPLETED
    return Reason.LOST if status.cause == Reason.LOST else Reason.FAILED
