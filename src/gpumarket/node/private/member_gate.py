"""This node's place in a private market: its own membership, and which peers have shown theirs."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from random import Random

import trio
from attrs import define

from gpumarket.market.membership import MEMBERS_PROTOCOL, Membership, Revocations
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity
from gpumarket.records.packing import pack, unpack
from gpumarket.records.units import HOUR_MS
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

RENEW_EVERY_MS = HOUR_MS
RETRY_MS = 5000
_LONGEST_RETRY_MS = 120_000


@define(eq=False, slots=False)
class MemberGate:
    """Owns this node's membership, those that peers have shown, and the revocations. It admits only current
    members."""

    _identity: Identity
    _market: str
    _clock: Clock
    _random: Random
    _network: Network
    _store: Store
    _invite_code: str | None
    _counts: Counter[str]
    operator: str

    def __attrs_post_init__(self) -> None:
        self.own: Membership | None = None
        self.revocations: Revocations | None = None
        self.trouble: CannotDo | None = None  # With the last renewal.
        self.tried_once = trio.Event()
        self.watchers: list[Callable[[], None]] = []  # Told of each new list of revocations.
        self._members: dict[str, Membership] = {}
        self._alarm = Alarm(self._clock)
        self._credentials = pack({})
        with suppress(BadInput):  # They may be of a market that this home was in before.
            self._take(Fields(self._store.notes.get("membership") or {}), self._identity.key, is_saved=True)

    def credentials(self) -> bytes:
        return self._credentials

    def examine(self, peer: str, credentials: bytes) -> None:
        if not credentials:  # It has not let this node in, and the operator can say why.
            self._alarm.ring()
            return
        try:
            self._take(Fields(unpack(credentials)), peer)
        except BadInput:
            self._counts["bad_credentials"] += 1

    def admits(self, peer: str) -> bool:
        held = self.own if peer == self._identity.key else self._members.get(peer)
        is_current = held is not None and held.expires_ms > self._clock.now_ms()
        return peer == self.operator or (is_current and not self.is_revoked(peer))

    def is_revoked(self, key: str) -> bool:
        return self.revocations is not None and key in self.revocations.keys

    def max_cards(self, peer: str) -> int | None:
        return self._members[peer].max_cards if peer in self._members else None

    def keep(
        self, own: Membership | None, revocations: Revocations | None, *, is_saved: bool = False
    ) -> None:
        before, self.own, self.revocations = self.revocations, own, revocations
        held = {"membership": own, "revocations": revocations}
        papers = {name: each.record.to_json() for name, each in held.items() if each}
        self._credentials = pack(papers)
        with suppress(StoreError):  # After a restart it would ask for them again.
            if not is_saved:
                self._store.notes.put("membership", papers)
        for watcher in self.watchers if revocations is not before else ():
            watcher()

    async def run(self) -> None:
        clock, retry_ms = self._clock, RETRY_MS
        while True:
            await self._renew()
            self.tried_once.set()
            await clock.sleep(retry_ms)
            retry_ms = min(2 * retry_ms, _LONGEST_RETRY_MS) if self.trouble else RETRY_MS
            if not self.trouble:
                await self._alarm.sleep(RENEW_EVERY_MS * self._random.uniform(0.5, 1))

    async def _renew(self) -> None:
        before = self.trouble
        request = pack({"op": "join", "code": self._invite_code})
        try:
            answer = Fields(
                unpack(await self._network.request(self.operator, MEMBERS_PROTOCOL, request, timeout_ms=8000))
            )
            self._take(answer, self._identity.key)
            self.trouble = None
            if "refused" in answer:
                self.trouble = CannotDo("not_a_member", printable(answer.text("detail", 300)))
        except (NoAnswer, BadInput) as error:
            self.trouble = CannotDo(
                "no_operator", f"the market's operator does not answer: {str(error).rstrip('.')}."
            )
        if self.trouble and str(self.trouble) != str(before):
            log.warning("the membership cannot be renewed: %s", self.trouble)

    def _take(self, papers: Fields, holder: str, *, is_saved: bool = False) -> None:
        own, revocations, place = self.own, self.revocations, (self.operator, self._market)
        held_seq = revocations.seq if revocations else -1
        if "revocations" in papers and papers.block("revocations").integer("seq") > held_seq:
            revocations = Revocations.verified(papers.raw["revocations"], *place)
        shown = Membership.verified(papers.raw["membership"], *place) if "membership" in papers else None
        if shown and shown.member != holder:
            raise BadInput("the membership is that of another key.")
        if shown and holder == self._identity.key:
            own = shown
        elif shown and shown.expires_ms >= self._members.get(holder, shown).expires_ms:
            self._members[holder] = shown
        if own is not self.own or revocations is not self.revocations:
            self.keep(own, revocations, is_saved=is_saved)
