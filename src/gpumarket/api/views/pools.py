"""Endpoints and batches as JSON."""

from pathlib import Path

from gpumarket.api.views.names import member_name
from gpumarket.lease.bid import CANCELLED
from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease
from gpumarket.lease.pool import COMPLETED, UNSERVED, Pool
from gpumarket.node.node import Node
from gpumarket.node.pools.batch import Batch
from gpumarket.node.pools.endpoint import Endpoint
from gpumarket.node.pools.traffic import Traffic
from gpumarket.records.money import format_usd
from gpumarket.records.units import HOUR_MS, format_instant
from gpumarket.schema import views
from gpumarket.schema.pools import BatchJson, EndpointJson, PoolStateJson, WorkerJson
from gpumarket.web.listening import url_at

_PAST_JOBS = 8


def endpoint_json(node: Node, pool: Pool) -> EndpointJson:
    live = found if isinstance(found := node.pools.live.get(pool.id), Endpoint) and not pool.ending else None
    traffic, ready = live.traffic if live else Traffic(), len(live.workers.ready()) if live else 0
    if live is None:
        state = "ended" if pool.ending and pool.ending.reason in (UNSERVED.reason, Reason.TERM) else "failed"
    elif live.is_rolling_out:
        state = "updating"
    elif ready:
        state = "serving"
    else:
        state = "starting" if live.wanted else "idle"
    return {
        "name": pool.current.order["name"].lower(),
        "state": state,
        "url": url_at(*pool.address or ("", 0)),
        "ready": ready,
        "wanted": live.wanted if live else 0,
        "revision": pool.current.number,
        "rollback": pool.rollback,
        "in_flight": live.balancer.in_flight if live else 0,
        "queued": live.balancer.queued if live else 0,
        "requests": traffic.outcomes.total(),
        "errors": traffic.errors,
        "resent": traffic.resent,
        "latency_p50_ms": traffic.latency_ms(0.5),
        "latency_p99_ms": traffic.latency_ms(0.99),
        **_pool_json(node, pool, live.trouble() if live else None),
    }


def batch_json(node: Node, pool: Pool) -> BatchJson:
    live = found if isinstance(found := node.pools.live.get(pool.id), Batch) else None
    tally, left_ms = live.tally if live else pool.tally, live.left_ms if live and not pool.ending else None
    paid = node.history.pools.paid(pool.id)
    expected = paid if pool.ending else None
    if left_ms is not None:
        expected = paid + _rate(node, pool) * left_ms // HOUR_MS + _unbilled(node, pool)
    reasons = {None: "running", COMPLETED.reason: "completed", CANCELLED.reason: "cancelled"}
    return {
        "state": reasons.get(pool.ending and pool.ending.reason, "failed"),
        "total": tally.total,
        "done": tally.done,
        "done_before": tally.done_before,
        "failed": tally.failed,
        "running": live.running if live else 0,
        "hidden": tally.hidden,
        "failures": [
            {"task": task, "item": item, "detail": detail, "output": output}
            for task, item, detail, output in pool.failures
        ],
        "left_ms": left_ms,
        "expected_usd": views.usd(expected),
        "is_staged": Path(pool.settings.outputs).is_relative_to(node.context.staged_folder),
        **_pool_json(node, pool, live.workers.obstacle() if live and not pool.ending else None),
    }


def _pool_json(node: Node, pool: Pool, trouble: str | None) -> PoolStateJson:
    live = node.pools.live.get(pool.id)
    workers: list[WorkerJson] = [
        {
            "job": each.run.id,
            "state": each.state,
            "seller": each.seller,
            "seller_member": member_name(node, each.seller or ""),
            "revision": each.revision,
            "busy": each.busy,
            "handled": each.handled,
            "problem": each.problem or None,
        }
        for each in (live.workers if live else ())
    ]
    at_work = [each["job"] for each in workers if each["seller"]]
    return {
        "id": pool.id,
        "reason": pool.ending and pool.ending.reason,
        "detail": pool.ending and (pool.ending.detail or None),
        "trouble": trouble,
        "output": pool.output or None,
        "image": pool.current.order["image"],
        "command": [*(pool.current.order.get("command") or ())],
        "workers": workers,
        "jobs": [*dict.fromkeys([*node.history.pools.latest_jobs(pool.id, _PAST_JOBS), *at_work])],
        "events": [{"at": format_instant(at_ms), "detail": detail} for at_ms, detail in pool.events],
        "paid_usd": format_usd(node.history.pools.paid(pool.id)),
        "budget_usd": views.usd(pool.budget),
        "usd_per_hour": format_usd(_rate(node, pool)),
        "created_at": format_instant(pool.created_ms),
        "finished": pool.finished,
        "token": pool.token,
    }


def _running(node: Node, pool: Pool) -> list[Lease]:
    bids = {each.bid_id for each in live.workers} if (live := node.pools.live.get(pool.id)) else ()
    return [
        lease for lease in node.buyer.live() if lease.sponsor.bid in bids and lease.started_ms is not None
    ]


def _rate(node: Node, pool: Pool) -> int:
    return sum(lease.agreement.rate for lease in _running(node, pool))


def _unbilled(node: Node, pool: Pool) -> int:
    """About what has been served since the last vouchers."""
    now_ms = node.context.clock.now_ms()
    return sum(
        lease.agreement.value(max(0, min(now_ms - lease.updated_ms, lease.agreement.terms.voucher_every_ms)))
        for lease in _running(node, pool)
    )
