"""Promises 1, 3, 4 and 6 for jobs, judged by when their containers really ran."""

from collections import Counter
from collections.abc import Iterator

from gpumarket.market.offers.terms import JobTerms
from sim.checks.finding import Finding, clear_spans, honest_histories
from sim.evidence import Container, Evidence, ended_at_ms

_NOTICED_WITHIN_MS = 600
_STALL_MS = 5000
_NOTICE_MS = JobTerms().notice_ms
_PAST_ITS_WINDOW_MS = 15_000  # The notice, and the keeper's slack.


def no_device_is_in_two_containers(evidence: Evidence) -> Iterator[Finding]:
    last: dict[tuple[str, str], Container] = {}
    for container in evidence.containers:
        for device in container.devices:
            if (before := last.get((container.node, device))) and before.end_ms > container.start_ms:
                yield Finding(
                    container.start_ms, container.node, container.lease, f"{device} is in two containers"
                )
            last[container.node, device] = container
        if len(container.devices) != evidence.records[container.lease]["size"]["cards"]:
            yield Finding(
                container.start_ms, container.node, container.lease, f"it was given {container.devices}"
            )


def a_job_costs_only_its_running_time(evidence: Evidence) -> Iterator[Finding]:
    containers = {container.lease: container for container in evidence.containers}
    for record, history in honest_histories(evidence, "seller"):
        last = history[-1]
        frozen_ms = _STALL_MS * any(trouble.kind == "asleep" for trouble in evidence.troubles[last.node])
        ended_ms, ran_ms = ended_at_ms(history, last.at_ms), 0
        if container := containers.get(last.lease):
            ran_ms = max(
                0, min(container.end_ms + _NOTICED_WITHIN_MS + frozen_ms, ended_ms + 1) - container.start_ms
            )
        if record.get("job") and last.served_ms > ran_ms:
            yield Finding.of(last, f"it claims {last.served_ms} ms for a container that did not run so long")
    spent: Counter[tuple[str, str]] = Counter()
    for _, history in honest_histories(evidence, "buyer"):
        last = history[-1]
        if (last.intent or "").startswith("job:"):
            spent[job := (last.node, (last.intent or "").removeprefix("job:").split()[0])] += last.paid
            if spent[job] > evidence.job_budgets.get(job, spent[job]):
                yield Finding.of(last, f"its job has cost {spent[job]} micro-dollars, past its one budget")


def a_container_dies_at_its_paid_deadline(evidence: Evidence) -> Iterator[Finding]:
    """Time in which its daemon was away is not metered, but even then it gets only one window at a stretch."""
    for container in evidence.containers:
        history, record = (
            evidence.histories[container.node, container.lease],
            evidence.records[container.lease],
        )
        span = (container.start_ms, min(container.end_ms, evidence.now_ms()))
        away = [
            (t.start_ms - 1000, t.end_ms)
            for t in evidence.troubles[container.node]
            if t.kind in ("down", "asleep", "disk")
        ]
        at_work: list[tuple[int, float]] = [(seen.at_ms, seen.at_ms) for seen in history]
        at_work += _of_kind(evidence, container.node, "disk")
        at_work += [container.idle] if container.idle else []
        # After a start it commits no time until it has heard from the buyer, but it is at work.
        at_work += [(int(end), end) for _, end in _of_kind(evidence, container.node, "down") if end < span[1]]
        unattended_ms = max(clear_spans(*span, at_work)) - record.get("prepayMs", 0)
        if (
            max(sum(clear_spans(*span, away)) - history[-1].signed_ms, unattended_ms)
            > record["creditWindowMs"] + _PAST_ITS_WINDOW_MS
        ):
            yield Finding(
                span[1], container.node, container.lease, "its container ran past what was paid for"
            )


def a_stopped_job_gets_its_notice(evidence: Evidence) -> Iterator[Finding]:
    """Whoever stopped it."""
    for container in evidence.containers:
        if container.cause == "stopped" and container.warned_ms is not None:
            given_ms = container.end_ms - (container.unwanted_ms or container.warned_ms)
            if given_ms < min(_NOTICE_MS, container.done_ms - container.warned_ms):
                yield Finding(
                    container.end_ms, container.node, container.lease, f"it had {given_ms} ms of notice"
                )


def _of_kind(evidence: Evidence, node: str, kind: str) -> list[tuple[int, float]]:
    return [(trouble.start_ms, trouble.end_ms) for trouble in evidence.troubles[node] if trouble.kind == kind]


def every_job_comes_to_an_end(evidence: Evidence) -> Iterator[Finding]:
    for node, job in evidence.open_jobs:
        yield Finding(evidence.now_ms(), node, None, f"the job {job[:15]} is still open")
