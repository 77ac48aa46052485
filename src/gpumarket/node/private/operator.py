"""The operator of a private market: it exchanges invites for memberships, and renames, caps and revokes members."""

import logging
from collections import Counter
from random import Random

import trio
from attrs import define

from gpumarket.market.membership import MAX_REVOKED, Membership, Revocations, find_member
from gpumarket.market.names import claimed_name, read_member_name, skeleton
from gpumarket.node.private.card_counts import CardCounts
from gpumarket.node.private.invites import Invites, require_unreserved
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.node.private.sightings import Sightings
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.hub import GrantCredit
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity, short_id
from gpumarket.records.packing import pack, unpack
from gpumarket.records.units import DAY_MS
from gpumarket.store.database import StoreError
from gpumarket.store.members import InviteRow, MemberRow
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

_RETRY_MS = 5000


@define(eq=False, slots=False)
class Operator:
    """Owns the members and the list of revoked keys. A member's starting credit is granted once."""

    _identity: Identity
    _market: str
    _clock: Clock
    _random: Random
    _store: Store
    _grant_credit: GrantCredit | None
    _counts: Counter[str]
    _gate: MemberGate

    def __attrs_post_init__(self) -> None:
        self._rows = self._store.members
        self._alarm = Alarm(self._clock)
        self.card_counts = CardCounts(self._identity, self._clock, self._store)
        self.invites = Invites(self._clock, self._random, self._store)
        self.sightings = Sightings(self._clock, self._store, self._gate.connected)
        self.credit_trouble: str | None = None
        self._note_changes()

    def members(self) -> list[MemberRow]:
        return self._rows.all()

    def find(self, name: str) -> MemberRow:
        """By its name, or by the start of its key."""
        if isinstance(self.invites.by_name().get(name.strip().casefold()), InviteRow):
            raise CannotDo(
                "not_found", f"{quoted(name)} is a shared invite, and no member. See `gpumarket invites`."
            )
        rows = {row.name: row for row in self._rows.all()}
        return rows[find_member(name, {row.name: row.key for row in rows.values()})]

    def rename(self, row: MemberRow, name: str) -> MemberRow:
        require_unreserved(name := read_member_name(name))
        if self.invites.by_name().get(name.casefold(), row).code != row.code:
            raise CannotDo("name_taken", f"another member or invite is called {quoted(name)}.")
        self._rows.save(row := row._replace(name=name, is_numbered=False))
        self._note_changes()
        return row

    def set_cap(self, row: MemberRow, max_cards: int | None) -> MemberRow:
        self._rows.save(row := row._replace(max_cards=max_cards))
        return row

    def revoke(self, row: MemberRow) -> MemberRow:
        self._rows.save(row := row._replace(revoked=True))
        self._note_changes()
        return row

    async def answer(self, peer: str, data: bytes) -> bytes:
        try:
            fields = Fields(unpack(data))
            if fields.choice("op", ("join", "cards")) == "join":
                wish = claimed_name(fields.raw.get("name"))
                return pack(await self._join(peer, fields.maybe("code", fields.text), wish))
            seller = self._rows.with_key(peer)
            if peer != self._identity.key and (seller is None or seller.revoked):
                raise CannotDo("not_a_member", "this key is no member.")
            return pack(await self.card_counts.answer(peer, fields))
        except (BadInput, CannotDo) as error:
            code = "bad_message" if isinstance(error, BadInput) else error.code
            code = "busy" if isinstance(error, StoreError) else code
            self._counts[f"refused_{code}"] += 1
            detail = "the operator cannot write to its disk." if code == "busy" else str(error)[:300]
            return pack(
                {"refused": code, "detail": detail, **(self._revocations() if code == "revoked" else {})}
            )

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.sightings.run)
            while True:
                for row in self._rows.owed_credit():  # What could not be granted at once.
                    await self._grant(row)
                await self._alarm.sleep(_RETRY_MS if self._rows.owed_credit() else float("inf"))

    async def _join(self, peer: str, code: str | None, wish: str | None) -> dict[str, object]:
        now_ms = self._clock.now_ms()
        row = earlier = self._rows.with_key(peer)
        if row is None or row.revoked:
            row = self.invites.place_for(peer, code or "", earlier)
        name = wish if wish and row.is_numbered and self._is_free(wish) else row.name
        membership = Membership.write(self._identity, self._market, peer, name, row.max_cards, now_ms)
        is_changed = row.key is None or name != row.name
        if is_changed or row.expires_ms < membership.expires_ms:
            # A day more than it needs, so that a member who keeps asking does not keep the disk busy.
            joined = row._replace(key=peer, expires_ms=membership.expires_ms + DAY_MS, seen_ms=now_ms)
            joined = joined._replace(name=name, is_numbered=row.is_numbered and name == row.name)
            self._rows.save(*([earlier._replace(key=None)] if earlier and earlier is not row else []), joined)
            if is_changed:
                self._note_changes()
            if row.key is None:
                log.info("%s has joined as %s", short_id(peer), name)
                await self._grant(joined)
                self._alarm.ring()
        self.sightings.note(peer)
        return {"membership": membership.record.to_json(), **self._revocations()}

    def _is_free(self, wish: str) -> bool:
        """A name that a member gives itself must not be taken for another's, or for the start of a key."""
        is_hex = len(wish) >= 4 and not wish.lower().strip("0123456789abcdef")
        return not is_hex and skeleton(wish) not in map(skeleton, self.invites.by_name())

    async def _grant(self, row: MemberRow) -> None:
        if not (row.credit and row.key):
            return
        try:
            if self._grant_credit is None:
                raise CannotDo("no_hub", "this node has no hub of its own.")
            await self._grant_credit(row.key, row.credit, f"invite:{row.code[:16]}")
            self._rows.save((self._rows.with_code(row.code) or row)._replace(credited=True))
            self.credit_trouble = None
        except (BadInput, CannotDo) as error:
            if self.credit_trouble != str(error):
                log.warning("the starting credit of %s has to wait: %s", row.name, error)
            self.credit_trouble = str(error)

    def _revocations(self) -> dict[str, object]:
        held = self._gate.revocations
        return {"revocations": held.record.to_json()} if held else {}

    def _note_changes(self) -> None:
        self._gate.names.replace({row.key: row.name for row in self._rows.all() if row.key})
        self._publish_revocations()

    def _publish_revocations(self) -> None:
        held, now_ms = self._gate.revocations, self._clock.now_ms()
        rows = sorted((row for row in self._rows.all() if row.revoked), key=lambda row: -row.expires_ms)
        keys = {row.key for row in rows[:MAX_REVOKED] if row.key and row.expires_ms > now_ms}
        if keys != (held.keys if held else set()):
            seq = max(held.seq + 1 if held else 0, now_ms)
            self._gate.keep(None, Revocations.write(self._identity, self._market, keys, seq, now_ms))
