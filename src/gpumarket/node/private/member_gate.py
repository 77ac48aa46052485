"""This node's place in a private market: its own membership, and which peers have shown theirs."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from random import Random

import trio
from attrs import define

from gpumarket.market.membership import MEMBERS_PROTOCOL, Membership, Revocations
from gpumarket.node.private.member_names import MemberNames
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import Network, NoAnswer
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity
from gpumarket.records.packing import pack, unpack
from gpumarket.records.units import DAY_MS, HOUR_MS, format_instant
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

RENEW_EVERY_MS = HOUR_MS
RETRY_MS = 5000
WARN_WITHIN_MS = 5 * DAY_MS  # Of its end. The operator has then been away for two days.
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
        self.is_operator = self.operator == self._identity.key
        self.names = MemberNames(self._store, self.operator)
        self.hub_url: str | None = None  # As the operator last gave it.
        self.hub_watchers: list[Callable[[], None]] = []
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
            self._take(papers := Fields(unpack(credentials)), peer)
            if peer == self.operator and "hub" in papers and papers.text("hub", 2048) != self.hub_url:
                self.hub_url = papers.text("hub", 2048)
                for watcher in self.hub_watchers:
                    watcher()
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

    def connected(self) -> set[str]:
        return {*self._network.peers(), *self._network.subscribers(), *self._network.quiet_peers()}

    def warning(self) -> str | None:
        """That its membership is running out, or has, since the operator does not answer."""
        own, now_ms = self.own, self._clock.now_ms()
        is_away = self.trouble is not None and self.trouble.code == "no_operator"
        if not (own and is_away) or own.expires_ms - now_ms > WARN_WITHIN_MS or self.is_revoked(own.member):
            return None
        end = format_instant(own.expires_ms)[:16].replace("T", " at ")
        fate = (
            f"lapses on {end} UTC. After that it can neither rent nor sell"
            if own.expires_ms > now_ms
            else f"lapsed on {end} UTC, so it can neither rent nor sell"
        )
        return f"the market's operator does not answer, and this node's membership {fate}. Tell the operator."

    def renew_soon(self) -> None:
        self._alarm.ring()

    def tell_of_hub(self, url: str) -> None:
        """The operator shows it to each member that connects."""
        self.hub_url = url
        self.keep(self.own, self.revocations, is_saved=True)

    def keep(
        self, own: Membership | None, revocations: Revocations | None, *, is_saved: bool = False
    ) -> None:
        before, self.own, self.revocations = self.revocations, own, revocations
        held = {"membership": own, "revocations": revocations}
        papers = {name: each.record.to_json() for name, each in held.items() if each}
        self._credentials = pack(
            papers | ({"hub": self.hub_url} if self.is_operator and self.hub_url else {})
        )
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
        request = pack({"op": "join", "code": self._invite_code, "name": self._store.notes.get("name")})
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
        if shown and shown in (own, self._members.get(holder)) and not self.is_operator:
            self.names.note(holder, shown.name)
        if own is not self.own or revocations is not self.revocations:
            self.keep(own, revocations, is_saved=is_saved)
