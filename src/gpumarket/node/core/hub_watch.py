"""Whether the hub answers, even while this node has nothing to tell it."""

from contextlib import suppress

from attrs import define

from gpumarket.lease.hub.pace import PACES_BETWEEN_CHECKS
from gpumarket.node.core.wallet import Wallet
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.errors import CannotDo

LOOK_EVERY_MS = 120_000  # It also keeps the connection open.
_SOONEST_MS = 3000


@define(eq=False, slots=False)
class HubWatch:
    """It asks seldom, unless somebody is watching or the hub is down."""

    _clock: Clock
    _wallet: Wallet

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._pace_ms = 0
        self._failing_since_ms: int | None = None
        self.trouble: str | None = None

    @property
    def down_for_ms(self) -> int:
        return 0 if self._failing_since_ms is None else self._clock.steady_ms() - self._failing_since_ms

    def look_soon(self) -> None:
        self._alarm.ring()

    async def run(self) -> None:
        with suppress(CannotDo):
            await self._wallet.statement(_SOONEST_MS)  # So that the first lease need not wait for one.
        while True:
            try:
                self._pace_ms = (await self._wallet.terms(_SOONEST_MS)).redeem_every_ms
                self.trouble = self._failing_since_ms = None
            except CannotDo as error:
                if self._failing_since_ms is None:
                    self._failing_since_ms = self._clock.steady_ms()
                self.trouble = str(error)
            await self._clock.sleep(_SOONEST_MS)
            every_ms = max(LOOK_EVERY_MS, self._pace_ms * PACES_BETWEEN_CHECKS)
            await self._alarm.sleep(LOOK_EVERY_MS // 8 if self.trouble else every_ms)
