"""Promise 9: the hook."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from sim.checks.finding import Finding
from sim.evidence import Evidence, Json, Sighting

Step = tuple[str, int]


def every_event_arrives_in_order(evidence: Evidence) -> Iterator[Finding]:
    delivered: defaultdict[tuple[str, str], list[Json]] = defaultdict(list)
    for node, event in evidence.deliveries:
        delivered[node, event["subject"]].append(event)
    meanings: dict[str, tuple[str, str, Step]] = {}
    for last in evidence.finals():
        if last.node not in evidence.hooked:
            continue
        events = delivered[last.node, last.lease]
        steps = [step for step, _ in groupby(map(_step, events))]  # The same one again at once is allowed.
        for event in events:
            meaning = (last.node, last.lease, _step(event))
            if meanings.setdefault(event["id"], meaning) != meaning:
                yield Finding.of(last, f"two events share the id {event['id']}")
        if len({event["id"] for event in events}) > len(set(steps)):
            yield Finding.of(last, "one event came under two ids")
        if not _is_in_order(steps):
            yield Finding.of(last, f"its hook was given {steps}")
        if evidence.final_looks is not None and not (due := _due(last)) <= set(steps):
            yield Finding.of(last, f"its hook never got {sorted(due - set(steps))}")


def _step(event: Json) -> Step:
    kind = event["type"].split(".")[-2]
    return kind, event["data"]["voucher"]["ms"] if kind == "paid" else 0


def _is_in_order(steps: list[Step]) -> bool:
    kinds, paid = [kind for kind, _ in steps], [total_ms for kind, total_ms in steps if kind == "paid"]
    opening = ["granted", "started"] if "started" in kinds or paid else ["granted"]
    return not steps or (
        kinds[: len(opening)] == opening and len(set(steps)) == len(steps) and paid == sorted(paid)
    )


def _due(last: Sighting) -> set[Step]:
    happened = {
        ("granted", 0): True,
        ("started", 0): last.started,
        ("paid", last.signed_ms): last.signed_ms > 0,
        ("ended", 0): last.state == "ended",
    }
    return {step for step, did in happened.items() if did and last.granted}
