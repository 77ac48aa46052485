"""/metrics, for Prometheus."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import trio
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpumarket.api.checked_route import CheckedRoute
from gpumarket.lease.lease import Role
from gpumarket.market.prices import rate_per_card
from gpumarket.node.node import Node
from gpumarket.node.owner.card_watch import CardState
from gpumarket.records.money import MICRO

_GAUGES = (
    ("load_ratio", "The share of time in which the card was at work.", 0.01),
    ("memory_used_bytes", "The card's memory that is in use.", 2**20),
    ("memory_bytes", "The card's memory.", 2**20),
    ("temperature_celsius", "The card's temperature.", 1),
    ("power_watts", "The card's power draw.", 1),
)


def add_metrics(app: FastAPI, node: Node) -> None:
    registry = CollectorRegistry()
    registry.register(_NodeCollector(node))
    ProcessCollector(registry=registry)

    router = APIRouter(route_class=CheckedRoute)

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """The node in Prometheus's text format."""
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    app.include_router(router)


class _NodeCollector(Collector):
    def __init__(self, node: Node) -> None:
        self._node = node

    def collect(self) -> Iterator[Metric]:
        node, context = self._node, self._node.context
        node.book.expire(context.clock.now_ms())
        sold, bought = map(node.history.ledger.totals, (Role.SELLER, Role.BUYER))
        for name, about, value in (
            ("peers", "Connected peers of its market.", len(context.network.peers())),
            ("asks", "Asks in the book that have a free card.", node.book.on_sale),
            ("paused", "Whether selling is paused.", node.availability.is_paused),
            (
                "jobs",
                "Jobs that it is running for others.",
                len(node.job_server.running()) if node.job_server else 0,
            ),
            ("tasks", "Tasks that are alive in the daemon.", trio.lowlevel.current_statistics().tasks_living),
            ("unpaid_usd", "What it has served and not been paid for.", sold.unpaid / MICRO),
            (
                "hub_waiting",
                "Leases of which a hub has yet to hear.",
                sum(node.history.waiting_for_hubs().values()),
            ),
        ):
            yield _gauge(name, about, [], [((), value)])
        for name, about, amount in (
            ("earned_usd", "What buyers have signed for.", sold.paid),
            ("redeemed_usd", "The part of that which a hub has paid.", sold.redeemed),
            ("spent_usd", "What this node has signed for.", bought.paid),
        ):
            yield CounterMetricFamily(f"gpumarket_{name}", about, amount / MICRO)
        live = Counter(lease.role for lease in (*node.live_leases.live(), *node.buyer.live()))
        yield _gauge("leases", "Live leases.", ["role"], (([role], live[role]) for role in Role))
        waiting = node.history.waiting_for_hooks().items()
        yield _gauge(
            "hook_waiting", "Events that a hook has yet to take.", ["kind"], (([k], n) for k, n in waiting)
        )
        prices = (([offer.id], (rate_per_card(offer, None) or 0) / MICRO) for offer in node.listings.listed())
        yield _gauge("offer_usd_per_gpu_hour", "The price of its own offers.", ["offer"], prices)
        events = CounterMetricFamily(
            "gpumarket_events", "Asks judged, and whatever was refused.", labels=["kind"]
        )
        for kind, count in sorted(context.counts.items()):
            events.add_metric([kind], count)
        yield events
        yield from self._cards()

    def _cards(self) -> Iterator[Metric]:
        cards = [([card.offer.id, str(card.position)], card) for card in self._node.preemption.cards()]
        states = (([*place, state], card.state is state) for place, card in cards for state in CardState)
        yield _gauge("card_state", "1 for the state that the card is in.", ["offer", "card", "state"], states)
        for at, (name, about, unit) in enumerate(_GAUGES):
            values = ((place, card.watch.gauges[at]) for place, card in cards if card.watch)
            known = ((place, round(value * unit, 2)) for place, value in values if value is not None)
            yield _gauge(f"card_{name}", about, ["offer", "card"], known)


def _gauge(
    name: str, about: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    family = GaugeMetricFamily(f"gpumarket_{name}", about, labels=labels)
    for values, value in samples:
        family.add_metric([*map(str, values)], value)
    return family
