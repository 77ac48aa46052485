"""A job and its output as JSON."""

import base64
from typing import cast

from gpumarket.api.staging import staged_results
from gpumarket.jobs.log import Chunk
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.jobs.timeline import Timeline
from gpumarket.node.buyer_jobs.attempt import Attempt
from gpumarket.node.node import Node
from gpumarket.records.money import format_usd
from gpumarket.records.units import format_instant
from gpumarket.schema.jobs import JobJson, LogJson, OutputJson, ProgressJson, TimesJson


def job_json(node: Node, run: Run) -> JobJson:
    runs = node.jobs
    leases = list(filter(None, map(node.history.lease, run.leases)))
    attempt = runner.attempt if (runner := runs.runners.get(run.id)) else None
    is_current, now_ms = runner and runner.run == run, node.context.clock.steady_ms()
    counts = runner.record if runner and is_current else run
    timeline = runner.record.timeline if runner and is_current else Timeline(run.spans, now_ms)
    status, checkpoint = run.status, runs.checkpoint(run)
    offer = leases[-1].agreement.offer if leases else None
    return {
        "id": run.id,
        "state": status.state,
        "reason": status.cause,
        "detail": status.detail,
        "exit_code": status.exit_code,
        "image": str(run.order.spec.image),
        "command": list(run.order.spec.command),
        "lease": run.leases[-1] if run.leases and not run.allowance else None,
        "leases": list(run.leases),
        "capabilities": offer.jobs.capabilities if offer and offer.jobs else None,
        "billed_ms": sum(lease.billed_ms for lease in leases),
        "paid_usd": format_usd(sum(lease.paid for lease in leases)),
        "progress": _progress(attempt) if attempt else None,
        "trouble": (attempt.trouble or attempt.copy_trouble) if attempt else None,
        "results": "staged" if run.results == "fetched" and staged_results(node, run) else run.results,
        "checkpoint": str(checkpoint) if checkpoint else None,
        "finished": run.finished,
        "events": [
            {"at": format_instant(at_ms), "state": state, "detail": text} for at_ms, state, text in run.events
        ],
        "waiting": _waiting(node, run),
        "sent_bytes": counts.sent_bytes,
        "received_bytes": counts.received_bytes,
        "times_ms": cast(TimesJson, timeline.spans(now_ms)),
        "is_setting_up": status.is_setting_up,
        "volumes": [source.volume for source in run.order.sources if source.volume],
        "idle_ms": run.order.idle_ms,
        "pool": pool.id if run.bid and (pool := node.history.pool_of_bid(run.bid)) else None,
        "bid": run.bid,
        "rank": run.rank if run.bid and run.order.nodes > 1 else None,
    }


def log_json(chunks: list[Chunk], attempt: int, offset: int) -> LogJson:
    output: list[OutputJson] = [{"channel": 0, "base64": ""}] if chunks and chunks[0].offset > offset else []
    output += [
        {"channel": chunk.channel, "base64": base64.b64encode(chunk.data).decode()} for chunk in chunks
    ]
    return LogJson(output=output, next=f"{attempt}.{chunks[-1].end if chunks else offset}")


def _waiting(node: Node, run: Run) -> str | None:
    if not run.allowance or run.state.is_final:
        return None
    if run.bid and (ahead := node.matcher.ahead_of(run.bid)) is not None:
        why = node.matcher.waiting(run.bid)
        return (
            why.detail.removesuffix(".") if why else "a free card that matches"
        ) + f", with {ahead} ahead" * bool(ahead)
    return "a seller"


def _progress(attempt: Attempt) -> ProgressJson | None:
    if attempt.transfer:
        what, progress = attempt.transfer
        return {"what": what, "done": progress.done, "total": progress.total}
    status = attempt.status
    if status.unpacked:
        return {"what": "unpacking", "done": status.unpacked, "total": None}
    return (
        None
        if status.pulled is None
        else {"what": "image", "done": status.pulled, "total": status.image_bytes}
    )
