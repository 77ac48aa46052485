"""A seller's own offers as JSON."""

from fastapi import Request

from gpumarket.api.access import caller_of
from gpumarket.lease.hub.receipt import fee_on
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.terms import JobTerms
from gpumarket.node.owner.sell_plan import Planned
from gpumarket.node.seller.listings import Backing
from gpumarket.records.money import format_usd, read_usd
from gpumarket.schema import views
from gpumarket.schema.selling import OfferJson, PlannedJson


def offer_json(
    request: Request, offer: Offer, free: Size, backing: Backing, jobs: JobTerms | None
) -> OfferJson:
    def why(text: str | None) -> str | None:
        """Only the owner sees it, since it may name folders and users of the node's machine."""
        return text and (
            "the node's owner can see why, with `gpumarket offers`." if caller_of(request) else text
        )

    pricing, rules = offer.pricing, backing.rules
    smallest = pricing.size_for(1) or pricing.stated
    rate = pricing.rate(smallest) or 0
    return {
        "id": offer.id,
        "offer": views.written(offer),
        "gpu": offer.gpu.title,
        "vram_mb": offer.gpu.vram_mb,
        "cards": pricing.capacity.cards,
        "free": free.cards,
        "count": smallest.cards,
        "usd_per_hour": format_usd(rate),
        "on_sale": not offer.hidden,
        "jobs": offer.jobs is not None and not backing.obstacle,
        "devices": list(backing.devices),
        "no_jobs": why(backing.obstacle),
        "no_capabilities": why(backing.limitation),
        "no_network": why(backing.no_network),
        "detected": offer.is_detected,
        "can_prove": backing.no_proofs is None,
        "no_proofs": why(backing.no_proofs),
        "floor_usd": None if rules.floor is None else format_usd(min(rules.floor, rate)),
        "hours": list(rules.hours),
        "playing": list(rules.programs),
        "quiet_ms": rules.quiet_ms,
        "max_temp_c": rules.max_temperature_c,
        "max_power_w": rules.max_power_w,
        "only": list(rules.only),
        "electricity_usd": views.usd(rules.electricity),
        "notice_ms": jobs.notice_ms if jobs else None,
        "job_disk_mb": jobs.disk_mb if jobs else None,
        "bandwidth_mbps": jobs.bandwidth_mbps if jobs else None,
        "egress": bool(jobs and jobs.egress),
        "closes_at": views.instant(offer.closes_ms),
    }


def planned_json(request: Request, item: Planned, fee_bps: int | None) -> PlannedJson:
    offer = offer_json(request, item.offer, item.offer.pricing.capacity, item.backing, item.offer.jobs)
    rate = read_usd(offer["usd_per_hour"])
    is_watched = len(item.cards) == item.offer.pricing.capacity.cards
    return {
        **offer,
        "after_fee_usd": None if fee_bps is None else format_usd(rate - fee_on(rate, fee_bps)),
        "price_basis": item.basis,
        "sees_owner": is_watched and all(card.shows_users for card in item.cards),
        "meters_owner": is_watched and all(card.shows_users and card.meters_users for card in item.cards),
    }
