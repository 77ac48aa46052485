"""/metrics, for Prometheus."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import trio
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from gpumarket.api.checked_route import CheckedRoute
from gpumarket.lease.lease import Role
from gpumarket.lease.pool import Pool
from gpumarket.market.prices import rate_per_card
from gpumarket.node.node import Node
from gpumarket.node.owner.card_watch import CardState
from gpumarket.node.pools.batch import Batch
from gpumarket.node.pools.endpoint import Endpoint
from gpumarket.node.pools.traffic import BUCKETS_MS
from gpumarket.node.pools.worker import WorkerState
from gpumarket.records.money import MICRO

_GAUGES = (
    ("load_ratio", "The share of time in which the card was at work.", 0.01),
    ("memory_used_bytes", "The card's memory that is in use.", 2**20),
    ("memory_bytes", "The card's memory.", 2**20),
    ("temperature_celsius", "The card's temperature.", 1),
    ("power_watts", "The card's power draw.", 1),
)


def metrics_router(node: Node) -> APIRouter:
    router = APIRouter(route_class=CheckedRoute)

    @router.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """The node in Prometheus's text format."""
        # Only here, so that a node that nobody scrapes never loads the library.
        registry = CollectorRegistry()
        registry.register(_NodeCollector(node))
        ProcessCollector(registry=registry)
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    return router


class _NodeCollector:
    def __init__(self, node: Node) -> None:
        self._node = node

    def collect(self) -> Iterator[Metric]:
        node, context = self._node, self._node.context
        network = context.network
        node.book.expire(context.clock.now_ms())
        sold, bought = map(node.history.ledger.totals, (Role.SELLER, Role.BUYER))
        for name, about, value in (
            ("peers", "Connected peers of its market.", len({*network.peers(), *network.subscribers()})),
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
        yield from self._endpoints()
        yield from self._pools()

    def _endpoints(self) -> Iterator[Metric]:
        live = [
            (_label(each.record.pool), each)
            for each in self._node.pools.live.values()
            if isinstance(each, Endpoint)
        ]
        counts = (
            ([name, state], count)
            for name, each in live
            for state, count in (("in_flight", each.balancer.in_flight), ("queued", each.balancer.queued))
        )
        yield _gauge(
            "endpoint_open_requests", "Requests that have no whole answer yet.", ["endpoint", "state"], counts
        )
        requests = CounterMetricFamily(
            "gpumarket_endpoint_requests", "Requests that are over.", labels=["endpoint", "outcome"]
        )
        resent = CounterMetricFamily(
            "gpumarket_endpoint_resent", "Requests that were sent again.", labels=["endpoint"]
        )
        latency = HistogramMetricFamily(
            "gpumarket_endpoint_latency_seconds", "Until a replica begins to answer.", labels=["endpoint"]
        )
        bounds = [*(str(each / 1000) for each in BUCKETS_MS), "+Inf"]
        for name, endpoint in live:
            traffic = endpoint.traffic
            for outcome, count in sorted(traffic.outcomes.items()):
                requests.add_metric([name, outcome], count)
            resent.add_metric([name], traffic.resent)
            latency.add_metric(
                [name], [*zip(bounds, accumulate(traffic.buckets), strict=True)], traffic.total_ms / 1000
            )
        yield from (requests, resent, latency)

    def _pools(self) -> Iterator[Metric]:
        live = [
            ([each.record.pool.kind, _label(each.record.pool)], each)
            for each in self._node.pools.live.values()
        ]
        states = (
            ([*labels, state], sum(worker.state is state for worker in each.workers))
            for labels, each in live
            for state in WorkerState
        )
        yield _gauge(
            "pool_workers", "An endpoint's replicas, or a batch's workers.", ["kind", "pool", "state"], states
        )
        spent = CounterMetricFamily(
            "gpumarket_pool_spent_usd", "What its leases have cost.", labels=["kind", "pool"]
        )
        for labels, each in live:
            spent.add_metric(labels, self._node.history.pools.paid(each.record.pool.id) / MICRO)
        yield spent
        tallies = [(labels[1], each.tally) for labels, each in live if isinstance(each, Batch)]
        tasks = (
            ([name, state], getattr(tally, state))
            for name, tally in tallies
            for state in ("total", "done", "failed")
        )
        yield _gauge("batch_tasks", "A batch's tasks.", ["batch", "state"], tasks)

    def _cards(self) -> Iterator[Metric]:
        cards = [([card.offer.id, str(card.position)], card) for card in self._node.preemption.cards()]
        states = (([*place, state], card.state is state) for place, card in cards for state in CardState)
        yield _gauge("card_state", "1 for the state that the card is in.", ["offer", "card", "state"], states)
        for at, (name, about, unit) in enumerate(_GAUGES):
            values = ((place, card.watch.gauges[at]) for place, card in cards if card.watch)
            known = ((place, round(value * unit, 2)) for place, value in values if value is not None)
            yield _gauge(f"card_{name}", about, ["offer", "card"], known)


def _label(pool: Pool) -> str:
    return pool.id[:8] if pool.name is None else f"{pool.token}/{pool.name}" if pool.token else pool.name


def _gauge(
    name: str, about: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], float]]
) -> Metric:
    family = GaugeMetricFamily(f"gpumarket_{name}", about, labels=labels)
    for values, value in samples:
        family.add_metric([*map(str, values)], value)
    return family
