"""The operator of a private market: it makes invites, exchanges them for memberships, and revokes them."""

import logging
import re
from collections import Counter
from random import Random

from attrs import define

from gpumarket.market.invite import CODE_BYTES
from gpumarket.market.membership import MAX_REVOKED, Membership, Revocations
from gpumarket.node.private.member_gate import MemberGate
from gpumarket.node.private.tally import Tally
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.hub import GrantCredit
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion
from gpumarket.records.fields import Fields
from gpumarket.records.keys import KEY_PREFIX, Identity, short_id
from gpumarket.records.packing import pack, unpack
from gpumarket.records.units import DAY_MS
from gpumarket.store.database import StoreError
from gpumarket.store.members import MemberRow
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

_RETRY_MS = 5000


@define(eq=False, slots=False)
class Operator:
    """Owns the invites and the list of revoked keys. An invite admits one key, and its credit is granted
    once."""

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
        self.tally = Tally(self._identity, self._clock, self._store)
        self.credit_trouble: str | None = None
        self._publish_revocations()

    def invite(self, name: str | None, credit: int | None, max_cards: int | None) -> MemberRow:
        """The same name again gives the same invite, until that has been taken or revoked."""
        if name is None:
            taken = {row.name.lower() for row in self._rows.all()}
            name = next(f"member-{n}" for n in range(1, len(taken) + 2) if f"member-{n}" not in taken)
        if not re.fullmatch(r"\w[\w .@+-]{0,63}", name := name.strip()):
            raise BadInput(f"{quoted(name)} is not a name: up to 64 letters, digits, spaces and '.@+-_'.")
        row = self._rows.named(name) or MemberRow(name, self._random.randbytes(CODE_BYTES).hex())
        if row.key or row.revoked:
            fate = "was revoked" if row.revoked else f"has been taken by {short_id(row.key or '')}"
            raise CannotDo(
                "name_taken", f"the invite {quoted(row.name)} {fate}. Each machine needs a new name."
            )
        row = row._replace(
            credit=row.credit if credit is None else credit,
            max_cards=row.max_cards if max_cards is None else max_cards,
        )
        self._rows.save(row)
        return row

    def members(self) -> list[MemberRow]:
        return self._rows.all()

    def find(self, name: str) -> MemberRow:
        """By its name, or by the start of its key."""
        rows, start = self._rows.all(), KEY_PREFIX + name.strip().lower().removeprefix(KEY_PREFIX)
        keyed = [
            row for row in rows if (row.key or "").startswith(start) and len(start) >= len(KEY_PREFIX) + 4
        ]
        if row := self._rows.named(name.strip()) or (keyed[0] if len(keyed) == 1 else None):
            return row
        raise CannotDo(
            "not_found", f"no member is called {quoted(name)}.{suggestion(name, [r.name for r in rows])}"
        )

    def set_cap(self, row: MemberRow, max_cards: int | None) -> MemberRow:
        self._rows.save(row := row._replace(max_cards=max_cards))
        return row

    def revoke(self, row: MemberRow) -> MemberRow:
        self._rows.save(row := row._replace(revoked=True))
        self._publish_revocations()
        return row

    async def answer(self, peer: str, data: bytes) -> bytes:
        try:
            fields = Fields(unpack(data))
            if fields.choice("op", ("join", "cards")) == "join":
                return pack(await self._join(peer, fields.maybe("code", fields.text)))
            seller = self._rows.with_key(peer)
            if peer != self._identity.key and (seller is None or seller.revoked):
                raise CannotDo("not_a_member", "this key is no member.")
            return pack(await self.tally.answer(peer, fields))
        except (BadInput, CannotDo) as error:
            code = "bad_message" if isinstance(error, BadInput) else error.code
            code = "busy" if isinstance(error, StoreError) else code
            self._counts[f"refused_{code}"] += 1
            detail = "the operator cannot write to its disk." if code == "busy" else str(error)[:300]
            return pack(
                {"refused": code, "detail": detail, **(self._revocations() if code == "revoked" else {})}
            )

    async def run(self) -> None:
        """Starting credit that could not be granted at once."""
        while True:
            for row in self._rows.owed_credit():
                await self._grant(row)
            await self._alarm.sleep(_RETRY_MS if self._rows.owed_credit() else float("inf"))

    async def _join(self, peer: str, code: str | None) -> dict[str, object]:
        now_ms = self._clock.now_ms()
        row = earlier = self._rows.with_key(peer)
        if row is None or row.revoked:
            row = self._rows.with_code(code or "") or row
        if row is None:
            raise CannotDo(
                "unknown_invite", "the market's operator does not know this invite. Ask for a new one."
            )
        if row.revoked:
            raise CannotDo("revoked", "the market's operator has revoked this invite.")
        if row.key not in (None, peer):
            raise CannotDo("used", "another node has used this invite. Each needs one of its own.")
        membership = Membership.write(self._identity, self._market, peer, row.name, row.max_cards, now_ms)
        if row.key is None or row.expires_ms < membership.expires_ms:
            # A day more than it needs, so that a member who keeps asking does not keep the disk busy.
            joined = row._replace(key=peer, expires_ms=membership.expires_ms + DAY_MS)
            self._rows.save(*([earlier._replace(key=None)] if earlier and earlier is not row else []), joined)
            if row.key is None:
                log.info("%s has joined as %s", short_id(peer), row.name)
                self._publish_revocations()
                await self._grant(joined)
                self._alarm.ring()
        return {"membership": membership.record.to_json(), **self._revocations()}

    async def _grant(self, row: MemberRow) -> None:
        if not (row.credit and row.key):
            return
        try:
            if self._grant_credit is None:
                raise CannotDo("no_hub", "this node has no hub of its own.")
            await self._grant_credit(row.key, row.credit, f"invite:{row.code[:16]}")
            self._rows.save((self._rows.named(row.name) or row)._replace(credited=True))
            self.credit_trouble = None
        except (BadInput, CannotDo) as error:
            if self.credit_trouble != str(error):
                log.warning("the starting credit of %s has to wait: %s", row.name, error)
            self.credit_trouble = str(error)

    def _revocations(self) -> dict[str, object]:
        held = self._gate.revocations
        return {"revocations": held.record.to_json()} if held else {}

    def _publish_revocations(self) -> None:
        held, now_ms = self._gate.revocations, self._clock.now_ms()
        rows = sorted((row for row in self._rows.all() if row.revoked), key=lambda row: -row.expires_ms)
        keys = {row.key for row in rows[:MAX_REVOKED] if row.key and row.expires_ms > now_ms}
        if keys != (held.keys if held else set()):
            seq = max(held.seq + 1 if held else 0, now_ms)
            self._gate.keep(None, Revocations.write(self._identity, self._market, keys, seq, now_ms))
