"""Asks the hub again about each hold that is still revocable, or one hold could back any number of unpaid leases."""

from contextlib import suppress

from attrs import define

from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.table import State
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.errors import CannotDo

EVERY_MS = 5000
_ROUNDS_WHILE_STARTING = 6


@define(eq=False, slots=False)
class HoldCheck:
    """An honest buyer signs as soon as its lease runs, so this seldom asks. A closed hold ends its lease."""

    _clock: Clock
    _journal: Journal
    _live_leases: LiveLeases
    _redeemer: Redeemer

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._journal.watchers.append(self._notice)

    async def run(self) -> None:
        rounds: dict[str, int] = {}
        while True:
            rounds = {
                each.id: rounds.get(each.id, 0) + 1 for each in self._live_leases.live() if _is_unpaid(each)
            }
            await (self._clock.sleep(EVERY_MS) if rounds else self._alarm.sleep())
            for lease in filter(None, map(self._live_leases.find, rounds)):
                if _is_unpaid(lease) and (
                    lease.state is State.RUNNING or not rounds[lease.id] % _ROUNDS_WHILE_STARTING
                ):
                    # Only a closed hold is news, and is saved. The hub's clock may have jumped since.
                    with suppress(CannotDo):
                        await self._redeemer.present(lease.agreement)

    def _notice(self, old: Lease | None, new: Lease) -> None:
        if new.role is Role.SELLER and old and old.state is not new.state and _is_unpaid(new):
            self._alarm.ring()


def _is_unpaid(lease: Lease) -> bool:
    return (
        lease.agreement.is_revocable and not lease.voucher and lease.state in (State.STARTING, State.RUNNING)
    )
