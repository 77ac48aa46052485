"""A fair share in a private market: sellers tell its operator who has their cards, and ask before they lease more."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import trio

from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import Code, Refusal
from gpumarket.market.membership import MAX_CARDS, MEMBERS_PROTOCOL
from gpumarket.node.context import Context
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.ports.clock import Alarm
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.keys import read_key
from gpumarket.records.packing import pack, unpack

REPORT_EVERY_MS = 30_000
BELIEVED_FOR_MS = 120_000
MAX_BUYERS = 2048  # In one report.

_ANSWER_WITHIN_MS = 2000
_SILENT_FOR_MS = 5000
_WAIT_FOR_ROOM_MS = 300  # News that a lease has ended may be a moment behind its buyer's next request.


class _Report(NamedTuple):
    seq: int
    until_ms: int
    held: Counter[str]


class Tally:
    """The operator's side. It is not stored, since sellers say it all again."""

    def __init__(self, world: Context) -> None:
        self._world = world
        self._reports: dict[str, _Report] = {}

    def cards_of(self, buyer: str) -> int:
        steady_ms = self._world.clock.steady_ms()
        return sum(report.held[buyer] for report in self._reports.values() if report.until_ms > steady_ms)

    async def answer(self, seller: str, fields: Fields) -> dict[str, object]:
        clock, seq, block = self._world.clock, fields.integer("seq"), fields.block("held")
        if len(block.raw) > MAX_BUYERS or not all(isinstance(key, str) for key in block.raw):
            raise BadInput(f"held may name {MAX_BUYERS} keys.")
        held = Counter({read_key(key): block.integer(key, 0, MAX_CARDS) for key in block.raw})
        last = self._reports.get(seller)
        if last and last.seq > seq and last.until_ms > clock.steady_ms():
            return {"refused": "stale"}
        self._reports[seller] = _Report(seq, clock.steady_ms() + BELIEVED_FOR_MS, held)
        if "wants" not in fields:
            return {}
        wants = fields.block("wants")
        buyer, cards = wants.parsed("buyer", read_key), wants.integer("cards", 1, MAX_CARDS)
        row = self._world.store.members.with_key(buyer)
        if buyer != self._world.identity.key and (row is None or row.revoked):
            return {"refused": Code.NOT_A_MEMBER.value}
        if row and row.max_cards is not None and self.cards_of(buyer) + cards > row.max_cards:
            await clock.sleep(_WAIT_FOR_ROOM_MS)
            if (has := self.cards_of(buyer)) + cards > row.max_cards:
                return {"refused": Code.OVER_SHARE.value, "has": has, "maxCards": row.max_cards}
        held[buyer] += cards
        return {}


class ShareCheck:
    """A seller's side. While the operator is out of reach, a buyer's cap holds for each seller alone."""

    def __init__(
        self,
        world: Context,
        gate: MemberGate,
        live_leases: LiveLeases,
        locally: Callable[[str, bytes], Awaitable[bytes]] | None,
    ) -> None:
        self._world = world
        self.gate = gate
        self._live_leases = live_leases
        self._locally = locally
        self._alarm = Alarm(world.clock)
        self._turn = trio.Lock()
        self._approved: set[str] = set()
        self._reported: Counter[str] | None = Counter()  # None if the operator may believe anything.
        self._seq = self._silent_until_ms = 0
        gate.on_revocations = self._alarm.ring

    def notice(self, _old: Lease | None, new: Lease) -> None:
        if new.role is Role.SELLER and new.ended:
            self._approved.discard(new.id)
            self._alarm.ring()

    async def refusal(self, lease: Lease) -> Refusal | None:
        buyer, cards = lease.agreement.buyer, lease.agreement.size.cards
        is_silent = self._world.clock.steady_ms() < self._silent_until_ms
        async with nullcontext() if is_silent else self._turn:
            answer = None if is_silent else await self._report({"buyer": buyer, "cards": cards})
            has, most = self._held()[buyer], self.gate.max_cards(buyer)
            if answer is not None and answer.raw.get("refused") == Code.NOT_A_MEMBER:
                return Refusal(Code.NOT_A_MEMBER, "the operator does not count this buyer as a member.")
            if answer is not None and answer.raw.get("refused") == Code.OVER_SHARE:
                has, most = answer.integer("has"), answer.integer("maxCards")
            elif answer is not None and "refused" not in answer:
                most = None
            if most is not None and has + cards > most:
                return Refusal(
                    Code.OVER_SHARE, f"your share of this market is {most} at a time, and you have {has}."
                )
            self._approved.add(lease.id)
            if answer is None:
                self._alarm.ring()
            return None

    async def run(self) -> None:
        while True:
            for lease in self._live_leases.live():
                if self.gate.is_revoked(lease.agreement.buyer):
                    self._live_leases.finish(lease.id, Reason.RECLAIMED)
            if self._held() or self._reported != Counter():
                async with self._turn:
                    await self._report(None)
            await self._alarm.sleep(_SILENT_FOR_MS if self._reported is None else REPORT_EVERY_MS)

    def _held(self) -> Counter[str]:
        held = Counter[str]()
        for lease in self._live_leases.live():
            if lease.granted or lease.id in self._approved:
                held[lease.agreement.buyer] += lease.agreement.size.cards
        return held

    async def _report(self, wants: dict[str, object] | None) -> Fields | None:
        world, held, self._reported = self._world, self._held(), None
        self._seq = max(self._seq + 1, world.clock.now_ms())
        data = pack({"op": "cards", "seq": self._seq, "held": dict(held), "wants": wants})
        with suppress(NoAnswer, BadInput):
            if self._locally:
                answer = await self._locally(world.identity.key, data)
            else:
                answer = await world.network.request(
                    self.gate.operator, MEMBERS_PROTOCOL, data, timeout_ms=_ANSWER_WITHIN_MS
                )
            self._reported, self._silent_until_ms = None if wants else held, 0
            return Fields(unpack(answer))
        self._silent_until_ms = world.clock.steady_ms() + _SILENT_FOR_MS
        return None
