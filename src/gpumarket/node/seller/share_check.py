"""A fair share in a private market: sellers tell its operator who has their cards, and ask before they lease more."""

from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

import trio
from attrs import define

from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import Code, Refusal
from gpumarket.market.membership import MEMBERS_PROTOCOL
from gpumarket.node.core.journal import Journal
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity
from gpumarket.records.packing import pack, unpack

REPORT_EVERY_MS = 30_000

_ANSWER_WITHIN_MS = 2000
_SILENT_FOR_MS = 5000


@define(eq=False, slots=False)
class ShareCheck:
    """Keeps each member within its cap on cards. While the operator is out of reach, the cap holds for each
    seller alone."""

    _identity: Identity
    _clock: Clock
    _network: Network
    gate: MemberGate
    _journal: Journal
    _live_leases: LiveLeases
    _locally: Callable[[str, bytes], Awaitable[bytes]] | None

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._turn = trio.Lock()
        self._approved: set[str] = set()
        self._reported: Counter[str] | None = Counter()  # None if the operator may believe anything.
        self._seq = self._silent_until_ms = 0
        self.gate.watchers.append(self._alarm.ring)
        self._journal.watchers.append(self._notice)

    def _notice(self, _old: Lease | None, new: Lease) -> None:
        if new.role is Role.SELLER and new.ended:
            self._approved.discard(new.id)
            self._alarm.ring()

    async def refusal(self, lease: Lease) -> Refusal | None:
        buyer, cards = lease.agreement.buyer, lease.agreement.size.cards
        is_silent = self._clock.steady_ms() < self._silent_until_ms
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
        held, self._reported = self._held(), None
        self._seq = max(self._seq + 1, self._clock.now_ms())
        data = pack({"op": "cards", "seq": self._seq, "held": dict(held), "wants": wants})
        with suppress(NoAnswer, BadInput):
            if self._locally:
                answer = await self._locally(self._identity.key, data)
            else:
                answer = await self._network.request(
                    self.gate.operator, MEMBERS_PROTOCOL, data, timeout_ms=_ANSWER_WITHIN_MS
                )
            self._reported, self._silent_until_ms = None if wants else held, 0
            return Fields(unpack(answer))
        self._silent_until_ms = self._clock.steady_ms() + _SILENT_FOR_MS
        return None
