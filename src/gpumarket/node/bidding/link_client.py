"""The buyer's side of measuring a link: it asks both ends, and believes the worse of what they say."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

import trio
from attrs import define

from gpumarket.jobs.wire import Wire
from gpumarket.lease.jobs.group import addrs_to_pass_on
from gpumarket.lease.lease import Lease
from gpumarket.lease.links import LINK_PROTOCOL, MAX_FIGURE_BPS, UNREACHABLE, Figures, Probe
from gpumarket.lease.messages import RESERVATION_MS
from gpumarket.node.buyer.lease_client import TIMEOUT_MS, addrs_of
from gpumarket.node.gossip.feed import Feed
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import Network, NoAnswer, Stream
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields

SILENT = "took no part in measuring, which release 0.1.0 cannot"

_HOLD_EVERY_MS = RESERVATION_MS // 4
_MAX_LATENCY_US = 60_000_000


class TookNoPart(Exception):
    """Something is wrong with this seller, and not with a link."""

    def __init__(self, seller: str, cause: Exception) -> None:
        super().__init__(
            f"refused to measure ({cause.code})" if isinstance(cause, CannotDo) else "stopped answering"
        )
        self.seller = seller


@define(eq=False, slots=False)
class LinkClient:
    """Turns whatever two sellers do with a test into figures or blame, within a bounded time."""

    _clock: Clock
    _network: Network
    _feed: Feed

    async def hold(self, lease: Lease, on_held: Callable[[], None]) -> None:
        """Keeps a reservation from lapsing, and returns only once it cannot."""
        with suppress(NoAnswer, BadInput, CannotDo, trio.TooSlowError):
            async with self._open(lease) as stream:
                wire = Wire(stream)
                while True:
                    with trio.fail_after(RESERVATION_MS / 1000):
                        await wire.tell(op="hold", lease=lease.id)
                        await wire.hear()
                    on_held()
                    await self._clock.sleep(_HOLD_EVERY_MS)

    async def measure(self, one: Lease, other: Lease, probe: Probe, before: Figures) -> Figures:
        """`one` dials. A transfer adds to the figures from `before`. Raises `TookNoPart`."""
        said: dict[str, Figures] = {}
        faults: list[TookNoPart | None] = []

        async def ask(lease: Lease, peer: Lease, **more: object) -> None:
            try:
                with trio.fail_after((probe.within_ms + TIMEOUT_MS) / 1000):
                    said[lease.id] = _read(await self._call(lease, peer, probe, more), probe, before)
            except (NoAnswer, BadInput, CannotDo, trio.TooSlowError) as error:
                is_the_link = isinstance(error, CannotDo) and error.code == UNREACHABLE
                faults.append(None if is_the_link else TookNoPart(lease.agreement.seller, error))
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, other, one)
            addrs = addrs_to_pass_on(addrs_of(self._feed, other.agreement))
            await ask(one, other, peerLease=other.id, addrs=[*addrs])
        if fault := next(filter(None, faults), None):
            raise fault
        return Figures() if faults else _worse(said[one.id], said[other.id].reverse)

    async def _call(self, lease: Lease, peer: Lease, probe: Probe, more: dict[str, object]) -> Fields:
        async with self._open(lease) as stream:
            await Wire(stream).tell(
                op="measure",
                lease=lease.id,
                peer=peer.agreement.seller,
                punchMs=probe.punch_ms,
                transferMs=probe.transfer_ms,
                transferBytes=probe.transfer_bytes,
                **more,
            )
            return await Wire(stream).hear()

    def _open(self, lease: Lease) -> AbstractAsyncContextManager[Stream]:
        addrs = addrs_of(self._feed, lease.agreement)
        return self._network.open_stream(lease.agreement.seller, LINK_PROTOCOL, addrs=addrs)


def _read(answer: Fields, probe: Probe, before: Figures) -> Figures:
    if not probe.transfer_ms:
        return Figures(answer.integer("latencyUs", 0, _MAX_LATENCY_US), answer.flag("relayed"))
    sent, received = (answer.integer(name, 0, MAX_FIGURE_BPS) for name in ("sentBps", "receivedBps"))
    return Figures(before.latency_us, answer.flag("relayed"), sent, received)


def _worse(one: Figures, other: Figures) -> Figures:
    def least(first: int | None, second: int | None) -> int | None:
        return None if first is None or second is None else min(first, second)

    return Figures(
        max(one.latency_us or 0, other.latency_us or 0),
        one.is_relayed or other.is_relayed,
        least(one.out_bps, other.out_bps),
        least(one.back_bps, other.back_bps),
    )
