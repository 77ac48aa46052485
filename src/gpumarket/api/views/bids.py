"""A bid and its group's placement as JSON."""

from typing import cast

from gpumarket.lease.bid import Bid, BidState, Ending
from gpumarket.lease.placement import Placement, RankLink
from gpumarket.market.search.request import models_of
from gpumarket.node.node import Node
from gpumarket.records.money import format_usd
from gpumarket.records.units import format_instant
from gpumarket.schema.bids import BidJson, PlacementJson, RankLinkJson
from gpumarket.schema.orders import BidOrderJson
from gpumarket.schema.views import instant

_ORDER_FIELDS = BidOrderJson.__annotations__  # A queued job's stored order has others too.


def bid_json(node: Node, bid: Bid) -> BidJson:
    (leases, paid), why = node.bids.spending(bid), bid.ending or node.matcher.waiting(bid.id)
    if (
        bid.state is BidState.OPEN
        and not why
        and (caveat := node.context.interest.caveat(models_of(bid.order.raw)))
    ):
        why = Ending("not_followed", caveat)
    return {
        "id": bid.id,
        "state": bid.state,
        "reason": why and why.reason,
        "detail": why and (why.detail or None),
        "order": cast(
            BidOrderJson, {name: each for name, each in bid.order.raw.items() if name in _ORDER_FIELDS}
        ),
        "leases": leases,
        "current": list(bid.current) if bid.state is not BidState.OPEN else [],
        "jobs": list(bid.jobs),
        "priority": bid.priority,
        "paid_usd": format_usd(paid),
        "created_at": format_instant(bid.created_ms),
        "expires_at": instant(bid.expires_ms),
        "finished": bid.finished,
        "token": bid.token,
        "pool": bid.order.pool,
        "placement": None if bid.placement is None else _placement_json(bid.placement, bid.order.nodes),
    }


def _placement_json(placement: Placement, nodes: int) -> PlacementJson:
    machine = placement.one_machine
    return {
        "network": placement.has_network,
        "latency_ms": _in_ms(placement.latency_us),
        "bandwidth_bps": placement.bandwidth_bps,
        "links": [*map(_link_json, placement.links)],
        "warnings": [{"code": code, "detail": detail} for code, detail in placement.warnings(nodes)],
        "one_machine": None
        if machine is None
        else {"count": machine.cards, "usd_per_hour": format_usd(machine.rate), "detail": str(machine)},
    }


def _link_json(link: RankLink) -> RankLinkJson:
    return {
        "ranks": [link.one, link.other],
        "latency_ms": _in_ms(link.figures.latency_us),
        "out_bps": link.figures.out_bps,
        "back_bps": link.figures.back_bps,
        "relayed": link.figures.is_relayed,
    }


def _in_ms(latency_us: int | None) -> float | None:
    return None if latency_us is None else latency_us / 1000
