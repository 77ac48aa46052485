"""From the node's own values to the JSON shapes."""

from collections.abc import Mapping, Sequence
from typing import cast

from gpumarket.lease.gauges import Gauges
from gpumarket.lease.hub.cover import Cover
from gpumarket.lease.hub.seller_statement import SellerStatement
from gpumarket.lease.lease import Lease
from gpumarket.lease.ledger import Entry
from gpumarket.lease.proof_result import ProofResult
from gpumarket.lease.reliability import Outlook, Tally
from gpumarket.lease.standing import Standing
from gpumarket.market.ask import MAX_EARLY_MS
from gpumarket.market.names import claimed_name
from gpumarket.market.offers.names import CardName, parse_name
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.resources import supplied
from gpumarket.market.prices import CardPrices, Depth
from gpumarket.market.search.index import Match
from gpumarket.market.search.matching import Quote
from gpumarket.market.search.misses import Misses
from gpumarket.market.search.request import Request
from gpumarket.records.jsontext import load_json
from gpumarket.records.money import format_usd
from gpumarket.records.units import format_instant
from gpumarket.schema.fields import Json
from gpumarket.schema.market import (
    DepthJson,
    GaugesJson,
    HubRecordJson,
    LeaseJson,
    MatchJson,
    MissesJson,
    PricesJson,
    ProofJson,
    StandingJson,
    TrackRecordJson,
)
from gpumarket.schema.money import EntryJson

_ROUGHLY = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))


def quote_json(offer: Offer, quote: Quote, now_ms: int) -> MatchJson:
    """An offer that no ask stands behind."""
    size, rate = supplied(offer, quote.size), quote.rate
    return {
        "offer": written(offer),
        "gpu": offer.gpu.model,
        "access": offer.gpu.access,
        "vram_mb": offer.gpu.vram_mb,
        "interconnect": offer.gpu.interconnect,
        "count": size.cards,
        "vcpu": size.vcpu or None,
        "ram_mb": size.ram_mb or None,
        "usd_per_hour": usd(rate),
        "usd_per_gpu_hour": None if rate is None else format_usd(rate // size.cards),
        "stock": offer.stock,
        "free": None,
        "seller": None,
        "seller_name": None,
        "seller_member": None,
        "own": False,
        "source": None,
        "seq": None,
        "expires_at": None,
        "pays": None,
        "standing": None,
        "track_record": None,
        "detected": False,
        "evidence": "declared",  # Nobody has signed it.
        "proof": None,
        "can_prove": False,
        "closes_at": instant(offer.closes_ms),
        "job_disk_mb": offer.jobs.disk_mb if offer.jobs else None,
        "capabilities": offer.jobs.capabilities if offer.jobs else None,
        "age_s": None if offer.updated_ms is None else _age_s(offer.updated_ms, now_ms),
    }


def match_json(
    match: Match, own_key: str, now_ms: int, pays: str, standing: Standing, proof: ProofResult | None = None
) -> MatchJson:
    ask = match.ask
    return {
        **quote_json(match.offer, Quote(match.size, match.rate), now_ms),
        "stock": "in_stock",
        "free": ask.free.cards,
        "seller": ask.seller,
        "seller_name": ask.name,
        "own": ask.seller == own_key,
        "age_s": _age_s(ask.created_ms, now_ms),
        "seq": ask.seq,
        "expires_at": format_instant(ask.expires_ms),
        "pays": pays,
        "detected": match.offer.is_detected,
        "evidence": evidence(match.offer.is_detected, proof),
        "proof": proof_json(proof) if proof else None,
        "can_prove": match.offer.can_prove,
        "standing": _standing_json(standing),
    }


def evidence(is_detected: bool, proof: ProofResult | None = None) -> str:
    if proof:
        return "proved" if proof.passed else "failed"
    return "detected" if is_detected else "declared"


def proof_json(proof: ProofResult) -> ProofJson:
    return {
        "outcome": proof.outcome,
        "at": format_instant(proof.at_ms),
        "gpu": proof.card,
        "count": proof.cards,
        "cause": proof.cause,
        "detail": proof.detail,
        "gflops": proof.gflops,
        "vram_mb": proof.vram_mb,
        "known_model": bool(proof.is_known_model),
    }


def track_record_json(
    outlook: Outlook, own: Tally, statement: SellerStatement | None, is_last: bool
) -> TrackRecordJson:
    return {
        "interruptions_per_hour": round(outlook.interruptions, 4),
        "faults_per_hour": round(outlook.faults, 4),
        "notices_per_hour": round(outlook.notices, 4),
        "served_ms": round(own.served_ms),
        "faults": round(own.faults, 2),
        "notices": round(own.notices, 2),
        "own_errors": round(own.own_errors, 2),
        "hub": _hub_record_json(statement) if statement else None,
        "tried_last": is_last,
    }


def _hub_record_json(statement: SellerStatement) -> HubRecordJson:
    tally = statement.tally
    return {
        "served_ms": round(tally.served_ms),
        "faults": tally.faults,
        "notices": tally.notices,
        "fees_usd": format_usd(round(tally.fees)),
        "statement": statement.record.to_json(),
    }


def _standing_json(standing: Standing) -> StandingJson:
    own, hub, buyers = standing
    share = standing.reliability
    return {
        "own": {"finished": own.finished, "dropped": own.dropped},
        "hub": {"finished": hub.finished, "dropped": hub.dropped, "buyers": buyers} if hub else None,
        "reliability": None if share is None else int(share * 1000) / 1000,
    }


def misses_json(misses: Misses) -> MissesJson:
    return {
        "considered": misses.considered,
        "removed": [{"rule": rule, "count": count} for rule, count in misses.removed],
        "nearest": misses.nearest,
        "suggestions": misses.suggestions,
    }


def prices_json(
    depth: Depth,
    history: Mapping[str, list[tuple[int, CardPrices]]],
    only: Request,
) -> list[PricesJson]:
    """A card that is no longer on sale still has its history."""

    def is_wanted(card: CardName, vram_mb: int | None) -> bool:
        return not only.models or any(wanted.accepts(card, vram_mb) for wanted in only.cards)

    now = {row.card: row for row in depth.prices(is_wanted)}
    return [
        {
            "card": card,
            **_depth_json(now.get(card)),
            "history": [
                {"at": format_instant(at_ms), **_depth_json(row)} for at_ms, row in history.get(card, ())
            ],
            "sellers": depth.sellers(card),
        }
        for card in {**now, **history}
        if card in now or is_wanted(parse_name(card), None)
    ]


def _depth_json(row: CardPrices | None) -> DepthJson:
    low, median, high = map(format_usd, (row.low, row.median, row.high)) if row else (None, None, None)
    offers, cards = (row.offers, row.cards) if row else (0, 0)
    return {"offers": offers, "cards": cards, "low_usd": low, "median_usd": median, "high_usd": high}


def gauges_json(gauges: Gauges) -> GaugesJson:
    return cast(GaugesJson, gauges._asdict())


def lease_json(
    lease: Lease, cover: Cover, gauges: Sequence[Gauges] = (), age_ms: int = 0, *, runs_jobs: bool = False
) -> LeaseJson:
    agreement, end, claim = lease.agreement, lease.seller_end or lease.buyer_end, lease.agreement.claimed
    return {
        "id": lease.id,
        "role": lease.role,
        "state": lease.state,
        "reason": lease.reason,
        "why": lease.why,
        "buyer": agreement.buyer,
        "seller": agreement.seller,
        "buyer_name": None,
        "seller_name": agreement.seller_name,
        "seller_member": None,
        "offer_id": agreement.offer_id,
        "gpu": lease.gpu,
        "count": agreement.size.cards,
        "usd_per_hour": format_usd(agreement.rate),
        "started_at": instant(lease.started_ms),
        "served_ms": lease.served_ms,
        "billed_ms": lease.billed_ms,
        "paid_usd": format_usd(lease.paid),
        "unpaid_usd": format_usd(lease.unpaid),
        "settled": lease.is_final and not cover.due,
        "record": agreement.record.to_json(),
        "voucher": lease.voucher.record.to_json() if lease.voucher else None,
        "end": end.record.to_json() if end else None,
        "hub": agreement.hub,
        "redeemed_usd": format_usd(cover.receipt.total if cover.receipt else 0),
        "hold": cover.hold.record.to_json() if cover.hold else None,
        "receipt": cover.receipt.record.to_json() if cover.receipt else None,
        "cards": [gauges_json(each) for each in gauges],
        "cards_age_s": age_ms // 1000 if gauges else None,
        "token": lease.sponsor.token,
        "runs_jobs": runs_jobs,
        "evidence": evidence(bool(claim and claim.is_detected)),
        "proof": None,
        "can_prove": bool(claim and claim.can_prove),
    }


def entry_json(entry: Entry) -> EntryJson:
    return {
        "lease": entry.lease,
        "role": entry.role,
        "counterparty": entry.counterparty,
        "gpu": entry.gpu,
        "count": entry.cards,
        "started_at": format_instant(entry.started_ms),
        "state": entry.state,
        "billed_ms": entry.billed_ms,
        "paid_usd": format_usd(entry.paid),
        "unpaid_usd": format_usd(entry.unpaid),
        "hub": entry.hub,
        "redeemed_usd": format_usd(entry.redeemed),
        "fee_usd": format_usd(entry.fee),
        "counterparty_name": claimed_name(entry.claimed_name),
        "counterparty_member": None,
    }


def clock_warning(ahead_ms: int | None, peers: int) -> str | None:
    if ahead_ms is None or abs(ahead_ms) < MAX_EARLY_MS:
        return None
    unit, unit_ms = next(each for each in _ROUGHLY if abs(ahead_ms) >= 0.99 * each[1])
    amount = round(abs(ahead_ms) / unit_ms, 1 if unit == "h" else 0)
    apart = f"{amount:g} {unit} {'ahead of' if ahead_ms > 0 else 'behind'}"
    others = "that of your only peer" if peers == 1 else f"those of your {peers} peers"
    return f"your clock is {apart} {others}, so asks look too old or too new, and leases are refused."


def instant(unix_ms: int | None) -> str | None:
    return None if unix_ms is None else format_instant(unix_ms)


def usd(micro_usd: int | None) -> str | None:
    return None if micro_usd is None else format_usd(micro_usd)


def written(offer: Offer) -> Json:
    """As its seller wrote it."""
    return cast(Json, load_json(offer.text))


def _age_s(then_ms: int, now_ms: int) -> int:
    return max(0, now_ms - then_ms) // 1000
