"""Takes back the holds of leases that came to nothing. A seller can open one and then refuse, or say nothing."""

import logging
from collections import deque

from attrs import define

from gpumarket.lease.end import End, Reason
from gpumarket.lease.hub.account import MAX_LISTED
from gpumarket.lease.lease import Lease, Role
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.wallet import Wallet
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.hub import MAX_BATCH, Call
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import Identity
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

_GATHER_MS = 200
_RETRY_MS = 5000
_WITHIN_MS = 3000


@define(eq=False, slots=False)
class UnusedHolds:
    """Hands the hub this buyer's end of each lease for which it signed nothing. It stores none of that, since the
    hub's own list of holds shows what a restart has left."""

    _identity: Identity
    _clock: Clock
    _store: Store
    _journal: Journal
    _wallet: Wallet

    def __attrs_post_init__(self) -> None:
        self._untold: deque[str] = deque(maxlen=MAX_BATCH - MAX_LISTED)
        self._kept: set[str] = set()  # By the hub, even after their end.
        self._alarm = Alarm(self._clock)
        self._journal.watchers.append(self._notice)

    def note(self, lease: Lease) -> None:
        if lease.agreement.is_revocable:
            self._wallet.doubt()
            self._untold.append(lease.id)
            self._alarm.ring()

    async def release_all(self) -> None:
        """For a buyer that is short of money."""
        listed = {hold.lease for hold in (await self._wallet.statement()).holds}
        unused = {lease_id for lease_id in listed - self._kept if self._end_of(lease_id)}
        if unused:
            await self._tell(sorted(unused))
        self._kept = self._kept & listed | unused

    async def run(self) -> None:
        while True:
            await self._alarm.sleep()
            await self._clock.sleep(_GATHER_MS)
            while self._untold:
                try:
                    await self._tell([])
                except CannotDo as error:
                    log.info("unused holds are taken back later: %s", error)
                    await self._clock.sleep(_RETRY_MS)

    async def _tell(self, more: list[str]) -> None:
        """With all that are untold, so that no seller can open one of those a moment later."""
        told = dict.fromkeys([*self._untold, *more])
        claims = [{"end": end.record.to_json()} for end in map(self._end_of, told) if end]
        if claims:
            await self._wallet.hub.call(Call.REDEEM, claims, _WITHIN_MS)
        for lease_id in told.keys() & self._untold:
            self._untold.remove(lease_id)

    def _end_of(self, lease_id: str) -> End | None:
        lease = self._store.leases.get(lease_id)  # A proposal that was refused is not kept.
        if lease and not _is_unused(lease):
            return None
        return (lease and lease.buyer_end) or End.write_for(
            self._identity, lease_id, Reason.RELEASED, 0, self._clock.now_ms()
        )

    def _notice(self, old: Lease | None, new: Lease) -> None:
        if _is_unused(new) and not (old and _is_unused(old)):
            self.note(new)


def _is_unused(lease: Lease) -> bool:
    return lease.role is Role.BUYER and lease.voucher is None and bool(lease.buyer_end or lease.settled)
