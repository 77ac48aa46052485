"""The messages of the lease protocol: the buyer asks, and the seller reports or refuses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from gpumarket.lease.agreement import MAX_LEASE_JSON_BYTES, Agreement
from gpumarket.lease.end import End
from gpumarket.lease.gauges import Gauges
from gpumarket.lease.lease import Lease
from gpumarket.lease.table import State
from gpumarket.lease.voucher import Voucher
from gpumarket.market.ask import Ask, read_ask
from gpumarket.records.errors import BadInput, printable
from gpumarket.records.fields import Fields
from gpumarket.records.packing import pack, unpack
from gpumarket.records.record import Record

LEASE_PROTOCOL = "/gpumarket/lease/1.0.0"
RESERVATION_MS = 10_000  # A reservation that is not started lapses after this.
MAX_REQUEST_BYTES = 24_576
NO_SUCH_LEASE = "this buyer has no such lease here."


class Code(StrEnum):
    GONE = "gone"  # The offer is no longer on sale.
    CHANGED = "changed"  # Its price, terms or goods are no longer those of the lease.
    TAKEN = "taken"  # Too little of it is free.
    CLOCK = "clock"  # The deadline to accept has passed, or is too far ahead.
    VETOED = "vetoed"  # The seller's settlement said no.
    NOT_A_MEMBER = "not_a_member"
    OVER_SHARE = "over_share"
    UNPAYABLE = "unpayable"  # The seller does not take the lease's hub, or IOUs from this buyer.
    UNFUNDED = "unfunded"  # The hub finds too little in the buyer's balance.
    BUSY = "busy"  # A passing trouble. The same message may work later.
    UNKNOWN_LEASE = "unknown_lease"
    BAD_MESSAGE = "bad_message"


class Refusal(Exception):
    def __init__(self, code: str, detail: str, ask: Ask | None = None) -> None:
        super().__init__(detail)
        self.code = code  # A `Code`, or a word from a later version.
        self.ask = ask

    def packed(self) -> bytes:
        return pack({"refused": str(self.code), "detail": str(self)[:300], **_ask_field(self.ask)})


@dataclass(frozen=True, slots=True)
class Report:
    """The seller's state of a lease, with every record in it verified."""

    state: State
    served_ms: int
    signed_ms: int
    countersigned: Record | None
    higher_voucher: Voucher | None  # Only if the seller holds one above the buyer's own.
    end: End | None
    ask: Ask | None
    gauges: tuple[Gauges, ...]  # The seller's word alone, for each card. Empty if it reads no sensors.


def reserve_message(agreement: Agreement) -> bytes:
    return pack({"op": "reserve", "record": agreement.record.to_json()})


def update_message(lease: Lease, *, start: bool = False, with_voucher: bool = True) -> bytes:
    message: dict[str, object] = {"op": "start" if start else "update", "lease": lease.id}
    message["signedMs"] = lease.signed_ms
    if lease.voucher and with_voucher:
        message["voucher"] = lease.voucher.record.to_json()
    if lease.buyer_end:
        message["end"] = lease.buyer_end.record.to_json()
    return pack(message)


def report_message(
    lease: Lease,
    *,
    with_record: bool,
    with_voucher: bool,
    ask: Ask | None = None,
    gauges: Sequence[Gauges] = (),
) -> bytes:
    message: dict[str, object] = {"state": lease.state.value, "servedMs": lease.served_ms}
    message["signedMs"] = lease.signed_ms
    if with_record:
        message["record"] = lease.agreement.record.to_json()
    if lease.voucher and with_voucher:
        message["voucher"] = lease.voucher.record.to_json()
    if lease.seller_end:
        message["end"] = lease.seller_end.record.to_json()
    if gauges:
        message["cards"] = [each.to_json() for each in gauges]
    return pack(message | _ask_field(ask))


def read_answer(data: bytes, lease: Lease) -> Report:
    """Raises `Refusal` if the seller refused, and `BadInput` if its answer makes no sense."""
    fields, agreement = Fields(unpack(data)), lease.agreement
    ask = (
        read_ask(pack(Record.received(fields.raw["ask"], None, MAX_LEASE_JSON_BYTES).to_json()))
        if "ask" in fields
        else None
    )
    if ask and (ask.market, ask.key) != (agreement.market, (agreement.seller, agreement.offer_id)):
        raise BadInput("its ask is for another offer.")
    if "refused" in fields:
        if not re.fullmatch("[a-z_]+", fields.text("refused", 32)):
            fields.refuse("refused", "one lower-case word")
        detail = printable(fields.text("detail", 300)) if "detail" in fields else ""
        raise Refusal(fields.text("refused"), detail, ask)
    state = State(fields.choice("state", tuple(State)))
    end = End.verified(fields.raw.get("end"), agreement, agreement.seller) if state is State.ENDED else None
    voucher = Voucher.verified(fields.raw["voucher"], agreement) if "voucher" in fields else None
    countersigned = _countersigned(fields.raw["record"], agreement) if "record" in fields else None
    cards = fields.raw.get("cards")
    gauges = tuple(map(Gauges.read, cards[: agreement.size.cards])) if isinstance(cards, list) else ()
    return Report(
        state,
        fields.integer("servedMs"),
        fields.integer("signedMs"),
        countersigned,
        voucher,
        end,
        ask,
        gauges,
    )


def _countersigned(value: object, agreement: Agreement) -> Record:
    """The seller's signature is checked against the buyer's own copy, and nothing else is taken from the answer."""
    own, sigs = agreement.record, Fields(value).raw.get("sigs")
    for entry in sigs if isinstance(sigs, list) else ():
        if isinstance(entry, dict) and (entry.get("alg"), entry.get("key")) == ("ed25519", agreement.seller):
            signature = {"alg": "ed25519", "key": agreement.seller, "sig": entry.get("sig")}
            replace(own, sigs=(signature,)).require_signers(agreement.seller)
            return replace(own, sigs=(*own.sigs, signature))
    raise BadInput("it lacks the seller's signature.", "forged")


def _ask_field(ask: Ask | None) -> dict[str, object]:
    return {"ask": unpack(ask.packed)} if ask else {}
