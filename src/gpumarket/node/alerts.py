"""Finds what needs a person, and posts a notice of each such thing once."""

from collections.abc import Iterator

from attrs import define

from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import JobState
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.pool import Pool
from gpumarket.node.buyer_jobs.registry import JobRegistry
from gpumarket.node.core.hub_watch import HubWatch
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.notices import Notices
from gpumarket.node.owner.power_cap import PowerCap
from gpumarket.node.owner.pricer import Pricer
from gpumarket.node.pools.registry import Pools
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.ports.clock import Clock
from gpumarket.records.keys import Identity, short_id
from gpumarket.records.money import short_usd
from gpumarket.store.store import Store

LOOK_EVERY_MS = 10_000
HUB_DOWN_MS = 60_000  # A restart of the hub needs nobody.
_BUDGET_EVERY_MS = 60_000  # One budget ends all of its leases at once.


@define(eq=False, slots=False)
class Alerts:
    """Owns what has been told. A lasting trouble is told again only after it has been over."""

    _identity: Identity
    _clock: Clock
    _store: Store
    _notices: Notices
    _journal: Journal
    _hub_watch: HubWatch | None
    _gate: MemberGate | None
    _power_cap: PowerCap
    _pricer: Pricer
    _jobs: JobRegistry
    _pools: Pools

    def __attrs_post_init__(self) -> None:
        self._told: set[str] = set()
        self._budget_told_ms = -_BUDGET_EVERY_MS
        self._journal.watchers.append(self._notice_lease)
        self._jobs.end_watchers.append(self._notice_job)
        self._pools.end_watchers.append(self._notice_pool)

    async def run(self) -> None:
        while True:
            troubles = dict(self._troubles())
            for title in troubles.keys() - self._told:
                self._notices.post(title, troubles[title])
            self._told = set(troubles)
            await self._clock.sleep(LOOK_EVERY_MS)

    def _troubles(self) -> Iterator[tuple[str, str]]:
        if self._hub_watch and self._hub_watch.down_for_ms >= HUB_DOWN_MS:
            yield "The hub does not answer", "No paid lease can begin until it is back. Tell its operator."
        if self._gate and self._gate.is_revoked(self._identity.key):
            yield "Your membership was revoked", "You cannot sell or rent here. Ask for a new invite."
        if self._gate and (warning := self._gate.warning()):
            yield "Your membership is about to lapse", warning
        if self._power_cap.trouble:
            yield "The power cap failed", self._power_cap.trouble
        for offer_id, (rate, going) in self._pricer.held.items():
            yield (
                f"The price of {offer_id} has stopped following",
                f"It asks ${short_usd(rate)}, and sellers that this node does not know ask ${short_usd(going)}. "
                "If their price is real, set yours again.",
            )

    def _notice_lease(self, old: Lease | None, new: Lease) -> None:
        is_spent = new.role is Role.BUYER and new.reason == Reason.BUDGET and not (old and old.ended)
        if is_spent and self._clock.steady_ms() - self._budget_told_ms >= _BUDGET_EVERY_MS:
            self._budget_told_ms = self._clock.steady_ms()
            self._notices.post(
                "A budget is spent", f"Lease {short_id(new.id)} ended at ${short_usd(new.paid)}."
            )

    def _notice_job(self, run: Run) -> None:
        """Not one that its user stopped, nor the workers of a pool, which come and go."""
        if run.state is JobState.CANCELLED or (run.bid and self._store.spending.of_pool(run.bid)):
            return
        status = run.status
        how = status.detail if status.exit_code is None else f"it exited with {status.exit_code}."
        title = "A job has finished" if status.exit_code == 0 else "A job has failed"
        self._notices.post(title, f"Job {short_id(run.id)}, of {run.order.spec.image}: {how or run.state}")

    def _notice_pool(self, pool: Pool) -> None:
        if pool.ending and pool.ending.reason != "cancelled":
            what = f"The endpoint {pool.name}" if pool.kind == "endpoint" else f"Batch {short_id(pool.id)}"
            self._notices.post(f"{what} has ended", pool.ending.detail)
