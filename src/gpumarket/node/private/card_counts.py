"""How many cards each member of a private market rents, by its sellers' reports."""

from collections import Counter
from typing import NamedTuple

from attrs import define

from gpumarket.lease.messages import Code
from gpumarket.ports.clock import Clock
from gpumarket.records.bounds import MAX_QUOTA
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity, read_key
from gpumarket.store.store import Store

BELIEVED_FOR_MS = 120_000
MAX_BUYERS = 2048  # In one report.
_WAIT_FOR_ROOM_MS = 300  # News that a lease has ended may be a moment behind its buyer's next request.


class _Report(NamedTuple):
    seq: int
    until_ms: int
    held: Counter[str]


@define(eq=False, slots=False)
class CardCounts:
    """Owns each seller's latest report. Nothing is stored, since sellers say it all again."""

    _identity: Identity
    _clock: Clock
    _store: Store

    def __attrs_post_init__(self) -> None:
        self._reports: dict[str, _Report] = {}

    def cards_of(self, buyer: str) -> int:
        steady_ms = self._clock.steady_ms()
        return sum(report.held[buyer] for report in self._reports.values() if report.until_ms > steady_ms)

    def cards_from(self, seller: str) -> int:
        report = self._reports.get(seller)
        return report.held.total() if report and report.until_ms > self._clock.steady_ms() else 0

    async def answer(self, seller: str, fields: Fields) -> dict[str, object]:
        clock, seq, block = self._clock, fields.integer("seq"), fields.block("held")
        if len(block.raw) > MAX_BUYERS or not all(isinstance(key, str) for key in block.raw):
            raise BadInput(f"held may name {MAX_BUYERS} keys.")
        held = Counter({read_key(key): block.integer(key, 0, MAX_QUOTA) for key in block.raw})
        last = self._reports.get(seller)
        if last and last.seq > seq and last.until_ms > clock.steady_ms():
            return {"refused": "stale"}
        self._reports[seller] = _Report(seq, clock.steady_ms() + BELIEVED_FOR_MS, held)
        if "wants" not in fields:
            return {}
        wants = fields.block("wants")
        buyer, cards = wants.parsed("buyer", read_key), wants.integer("cards", 1, MAX_QUOTA)
        row = self._store.members.with_key(buyer)
        if buyer != self._identity.key and (row is None or row.revoked):
            return {"refused": Code.NOT_A_MEMBER.value}
        if row and row.max_cards is not None and self.cards_of(buyer) + cards > row.max_cards:
            await clock.sleep(_WAIT_FOR_ROOM_MS)
            if (has := self.cards_of(buyer)) + cards > row.max_cards:
                return {"refused": Code.OVER_SHARE.value, "has": has, "maxCards": row.max_cards}
        held[buyer] += cards
        return {}
