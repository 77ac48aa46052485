"""The seller's side of the lease protocol: it decides which proposals become leases."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import trio
from attrs import define

from gpumarket.lease.agreement import ACCEPT_WITHIN_MS, LEASE_TYPE, Agreement, small_record
from gpumarket.lease.end import End, Reason
from gpumarket.lease.gauges import Gauges
from gpumarket.lease.hub.cover import Cover
from gpumarket.lease.jobs.job import NO_JOBS, runs_jobs_for
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import MAX_REQUEST_BYTES, NO_SUCH_LEASE, Code, Refusal, report_message
from gpumarket.lease.table import State
from gpumarket.lease.voucher import Voucher
from gpumarket.market.ask import read_ask
from gpumarket.market.offers.offer import Offer
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.core.standings import Standings
from gpumarket.node.seller.live_leases import LiveLeases
from gpumarket.node.seller.share_check import ShareCheck
from gpumarket.node.seller.unpaid_limit import UnpaidLimit
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import HubConnection
from gpumarket.ports.settlement import Hook, Veto
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity
from gpumarket.records.packing import pack, unpack
from gpumarket.records.record import read_id
from gpumarket.records.units import format_duration
from gpumarket.store.database import StoreError

log = logging.getLogger(__name__)

AUTHORISE_WITHIN_S = 4
MAX_RESERVATIONS_PER_BUYER = 16


@define(eq=False, slots=False)
class Admission:
    """Decides whether a proposal becomes a lease. The same proposal again gets the same answer, and no card is
    promised twice."""

    _identity: Identity
    _market: str
    _clock: Clock
    _hooks: Mapping[str, Hook]
    _hub: HubConnection | None
    _counts: Counter[str]
    _is_private: bool
    _live_leases: LiveLeases
    _journal: Journal
    _redeemer: Redeemer
    _standings: Standings
    _gauges_of: Callable[[Lease], Sequence[Gauges]]
    _unpaid_limit: UnpaidLimit
    _share_check: ShareCheck | None

    def __attrs_post_init__(self) -> None:
        self._listings = self._live_leases.listings
        self._authorising: dict[str, trio.Event] = {}

    async def answer(self, peer: str, data: bytes) -> bytes:
        try:
            if len(data) > MAX_REQUEST_BYTES:
                raise BadInput(f"a request may have {MAX_REQUEST_BYTES} bytes.")
            fields = Fields(unpack(data))
            if fields.choice("op", ("reserve", "start", "update")) == "reserve":
                lease = await self._reserve(peer, fields)
                return report_message(lease, with_record=True, with_voucher=True)
            return self._update(peer, fields)
        except Refusal as refused:
            refusal = refused
        except BadInput as error:
            refusal = Refusal(Code.BAD_MESSAGE, str(error))
        except StoreError as error:
            log.warning("a buyer is told to try later: %s", error)
            refusal = Refusal(Code.BUSY, "the seller cannot write to its disk.")
        self._counts[f"refused_{refusal.code}"] += 1
        return refusal.packed()

    def _update(self, peer: str, fields: Fields) -> bytes:
        if (old := self._live_leases.granted_to(peer, fields.parsed("lease", read_id))) is None:
            raise Refusal(Code.UNKNOWN_LEASE, NO_SUCH_LEASE)
        agreement, their_signed_ms = old.agreement, fields.integer("signedMs")
        new = self._live_leases.update(
            old,
            start=fields.raw["op"] == "start",
            voucher=Voucher.verified(fields.raw["voucher"], agreement) if "voucher" in fields else None,
            end=End.verified(fields.raw["end"], agreement, peer) if "end" in fields else None,
        )
        # With the ask in hand, a buyer can rent the freed cards again without waiting for gossip.
        is_freed = new.ended and not old.ended and self._admits(peer)
        ask = self._listings.current_ask(agreement.offer_id) if is_freed else None
        gauges = self._gauges_of(new) if new.state is State.RUNNING else ()
        return report_message(
            new, with_record=False, with_voucher=new.signed_ms > their_signed_ms, ask=ask, gauges=gauges
        )

    async def _reserve(self, peer: str, fields: Fields) -> Lease:
        with within("lease"):
            agreement = Agreement.read(small_record(fields.raw.get("record"), LEASE_TYPE))
            if (agreement.buyer, agreement.seller) != (peer, self._identity.key):
                raise BadInput("it must be between the caller and this seller.")
            if len(agreement.record.sigs) > 4 or agreement.record.signers() != [peer]:
                raise BadInput("it must be signed by its buyer alone.")
        if (pending := self._authorising.get(agreement.id)) is not None:
            await pending.wait()
        lease = self._live_leases.find(agreement.id)
        if lease is None:
            lease = Lease(Role.SELLER, agreement, self._check(agreement).gpu.title)
            if self._share_check or self._hooks or agreement.hub:
                lease = await self._grant(self._live_leases.reserve(lease))
            else:  # Nobody is to be asked, so one commit does.
                lease = self._live_leases.reserve(lease.grant(agreement.record.signed_by(self._identity)))
        if not lease.granted:
            raise Refusal(Code.VETOED, "this proposal was not granted. Make a new one.")
        return lease

    def _check(self, agreement: Agreement) -> Offer:
        """The current offer, if it gives the proposal what the ask inside it promised."""
        if not self._admits(agreement.buyer):
            raise Refusal(Code.NOT_A_MEMBER, "this market is private, and this buyer is no member of it.")
        chosen = self._chosen_offer(agreement)
        now_ms = self._clock.now_ms()
        if not now_ms <= agreement.accept_by_ms <= now_ms + 2 * ACCEPT_WITHIN_MS:
            apart_s = abs(now_ms - agreement.record.created_ms) // 1000
            raise Refusal(Code.CLOCK, f"the proposal came late, or the two clocks are {apart_s} s apart.")
        only = self._listings.rules(agreement.offer_id).only
        if agreement.buyer in self._standings.blocked or (only and agreement.buyer not in only):
            raise Refusal(Code.VETOED, "this seller does not lease to this buyer.")
        offer, size = self._listings.on_sale(agreement.offer_id), agreement.size
        if offer is None:
            code, detail = Code.GONE, "the offer is no longer on sale."
        elif not (offer.same_goods(chosen) and _gives(offer, agreement)):
            code, detail = Code.CHANGED, "the offer has changed."
        elif not offer.is_open_for(agreement.limits.term_ms, now_ms):
            code, detail = Code.CHANGED, "the seller closes before the lease's term is over."
        elif not self._takes_payment(offer, agreement):
            code, detail = Code.UNPAYABLE, "this seller is paid only as its ask says."
        elif agreement.limits.for_job and not runs_jobs_for(offer, agreement, self._is_private):
            code, detail = Code.UNPAYABLE, NO_JOBS
        elif not size.fits_in(self._listings.free(offer.id)):
            code, detail = Code.TAKEN, "another buyer was first."
        elif self._reservations_of(agreement.buyer) >= MAX_RESERVATIONS_PER_BUYER:
            code, detail = Code.BUSY, "this buyer has too many reservations that it has not started."
        elif wait_ms := self._unpaid_limit.wait_ms(agreement.buyer):
            wait = format_duration(int(wait_ms) + 1000)
            code, detail = (
                Code.BUSY,
                f"its cards were held unpaid, so for {wait} it leases only to buyers that have paid.",
            )
        elif any(outbox.overflowing for outbox in self._journal.outboxes):
            code, detail = Code.BUSY, "the seller's settlement is too far behind."
        else:
            return offer
        raise Refusal(code, detail, self._listings.current_ask(agreement.offer_id))

    def _admits(self, buyer: str) -> bool:
        return self._share_check is None or self._share_check.gate.admits(buyer)

    def _takes_payment(self, offer: Offer, agreement: Agreement) -> bool:
        hub = self._hub.key if self._hub else None
        return agreement.hub == hub or (agreement.hub is None and agreement.buyer in offer.allowed)

    def _chosen_offer(self, agreement: Agreement) -> Offer:
        ask = read_ask(pack(agreement.record.body.get("ask")))
        if ask.key != (agreement.seller, agreement.offer_id) or ask.offer is None:
            raise BadInput("lease: its ask is for another offer.")
        if not ask.market == agreement.market == self._market:
            raise Refusal(Code.GONE, "this seller is in another market.")
        if not _gives(ask.offer, agreement):
            raise BadInput("lease: its size, rate or terms are not those of its ask.")
        self._listings.twins.notice(ask)
        return ask.offer

    async def _grant(self, lease: Lease) -> Lease:
        """If this is cut short, the cards come free when the reservation lapses."""
        self._authorising[lease.id] = done = trio.Event()
        try:
            record = lease.agreement.record.signed_by(self._identity)
            try:
                cover = await self._authorise(replace(lease.agreement, record=record), lease)
            except Refusal:
                self._live_leases.end(self._live_leases.find(lease.id) or lease, Reason.FAILED)
                raise
            lease = self._live_leases.find(lease.id) or lease
            return lease if lease.ended else self._live_leases.grant(lease, record, cover)
        finally:
            del self._authorising[lease.id]
            done.set()

    async def _authorise(self, countersigned: Agreement, lease: Lease) -> Cover | None:
        """Raises `Refusal`. The hub comes last, so that a lease that a hook vetoes ties up no money."""
        if self._share_check and (refusal := await self._share_check.refusal(lease)):
            raise refusal
        if self._hooks and (veto := await self._veto(lease)) is not None:
            raise Refusal(Code.VETOED, veto)
        try:
            return await self._redeemer.present(countersigned) if countersigned.hub else None
        except CannotDo as error:
            if error.code == "insufficient_funds":
                raise Refusal(Code.UNFUNDED, str(error)) from None
            log.warning("a lease is refused, since it has no hold: %s", error)
            raise Refusal(Code.VETOED, f"the seller got no hold from the hub ({error.code}).") from None

    async def _veto(self, lease: Lease) -> str | None:
        with trio.move_on_after(AUTHORISE_WITHIN_S):
            try:
                for hook in self._hooks.values():
                    await hook.authorise(lease.id, lease.agreement.record.to_json())
            except Veto as veto:
                return str(veto) or "the seller's settlement said no."
            except Exception:  # A hook is other people's code. When in doubt, no lease.
                log.exception("a hook failed to authorise a lease")
                return "the seller's settlement failed."
            return None
        return "the seller's settlement did not answer in time."

    def _reservations_of(self, buyer: str) -> int:
        return sum(
            lease.agreement.buyer == buyer and lease.state is not State.RUNNING
            for lease in self._live_leases.live()
        )


def _gives(offer: Offer, agreement: Agreement) -> bool:
    pricing = offer.pricing
    same_price = pricing.sells(agreement.size) and pricing.rate(agreement.size) == agreement.rate
    return same_price and offer.terms == agreement.terms
