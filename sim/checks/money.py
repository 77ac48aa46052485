"""Promises 3, 4 and 7: what a buyer signs, what a seller risks, and that the two add up."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise

from sim.checks.finding import (
    Finding,
    both_honest,
    clear_spans,
    honest_histories,
    is_past_limits,
    is_signed_by,
    micro_usd,
    value_of,
)
from sim.evidence import Evidence, Json, Sighting, ended_at_ms, first_ended

_STALL_MS = 5000  # A shorter freeze counts as served.
_START_WITHIN_MS = 1_800_000
_MOST_PULLING_MS = 7_200_000
_END_WITHIN_MS = 4000  # The seller's tick, and its grace at the cap.


def a_buyer_signs_only_for_time_served(evidence: Evidence) -> Iterator[Finding]:
    for record, history in honest_histories(evidence, "buyer"):
        theirs = evidence.histories.get((record["seller"], history[0].lease), [])
        times, served = [s.at_ms for s in theirs], list(accumulate((s.served_ms for s in theirs), max))
        began_ms = next((s.at_ms for s in history if s.granted), 0) - evidence.slack_ms
        for seen in history:
            served_ms = ([0, *served])[bisect_right(times, seen.at_ms + evidence.slack_ms)]
            signed_ms = seen.signed_ms - record.get("prepayMs", 0)
            if signed_ms > max(0, seen.at_ms - began_ms) + 1 + _unmeasured_ms(evidence, record, seen):
                yield Finding.of(
                    seen, f"it signed for {seen.signed_ms} ms when {seen.at_ms - began_ms} had passed"
                )
            elif signed_ms > served_ms and both_honest(evidence, record):
                yield Finding.of(seen, f"it signed for {seen.signed_ms} ms of {served_ms} served")
            elif is_past_limits(record, seen.signed_ms):
                yield Finding.of(seen, f"it signed for {seen.signed_ms} ms, past its term or budget")
    for _, history in honest_histories(evidence, "seller"):
        last = first_ended(history) or history[-1]
        began_ms = next((s.at_ms for s in history if s.started), last.at_ms) - evidence.slack_ms
        away = [
            (t.start_ms + evidence.slack_ms, t.end_ms)
            for t in evidence.troubles[last.node]
            if t.kind == "down"
            or (t.kind == "asleep" and t.end_ms - t.start_ms > _STALL_MS + evidence.slack_ms)
        ]
        if last.served_ms > (able_ms := sum(clear_spans(began_ms, last.at_ms, away))) + 1 + len(away):
            yield Finding.of(last, f"it claims {last.served_ms} ms, but could serve for only {able_ms:.0f}")


def _unmeasured_ms(evidence: Evidence, record: Json, seen: Sighting) -> int:
    """Across a reboot a buyer has only its wall clock. If that was set too, a lying seller may gain a window."""
    troubles = [t for t in evidence.troubles[seen.node] if t.start_ms <= seen.at_ms]
    if record["seller"] not in evidence.dishonest or not any(t.kind == "clock" for t in troubles):
        return 0
    return int(record["creditWindowMs"] * sum(t.kind == "reboot" for t in troubles))


def a_seller_serves_one_window_unpaid(evidence: Evidence) -> Iterator[Finding]:
    for record, history in honest_histories(evidence, "seller"):
        window_ms, last = record["creditWindowMs"], history[-1]
        for seen in history:
            if seen.served_ms - seen.signed_ms > window_ms:
                yield Finding.of(seen, f"it served {seen.served_ms - seen.signed_ms} ms unpaid")
                break
        ended_ms = ended_at_ms(history, evidence.now_ms())
        steps = [b.at_ms for a, b in pairwise(history) if (a.signed_ms, a.state) != (b.signed_ms, b.state)]
        blocked = [
            (t.start_ms, t.end_ms)
            for t in evidence.troubles[last.node]
            if t.kind in ("down", "starting", "asleep", "disk")
        ]
        held_ms = max(clear_spans(history[0].at_ms, ended_ms, blocked + [(at_ms, at_ms) for at_ms in steps]))
        allowed_ms = _START_WITHIN_MS if record.get("job") else window_ms if last.started else 10_000
        allowed_ms = max(
            allowed_ms,
            120_000 * (last.lease in evidence.proved or _is_of_a_group(evidence, record, last.lease)),
        )
        allowed_ms += min(evidence.pulling_ms[last.lease], _MOST_PULLING_MS)
        if held_ms > allowed_ms + record.get("prepayMs", 0) + _END_WITHIN_MS + evidence.slack_ms:
            yield Finding(
                ended_ms, last.node, last.lease, f"it held its cards for {held_ms:.0f} ms with no pay"
            )


def _is_of_a_group(evidence: Evidence, record: Json, lease: str) -> bool:
    """Its buyer keeps it reserved while the group's links are measured."""
    bought = evidence.histories.get((record["buyer"], lease), [])[:1]
    return any(evidence.bids.get((seen.node, seen.bid or ""), {}).get("nodes", 1) > 1 for seen in bought)


def money_is_conserved(evidence: Evidence) -> Iterator[Finding]:
    earned = spent = 0
    for last in evidence.finals():
        record, voucher = evidence.records[last.lease], last.voucher
        if last.paid != value_of(record, last.billed_ms) or last.billed_ms > last.signed_ms:
            yield Finding.of(last, f"it books {last.paid} micro-dollars for {last.billed_ms} ms")
        if voucher and not (voucher["lease"] == last.lease and is_signed_by(voucher, record["buyer"])):
            yield Finding.of(last, "it holds a voucher that the buyer did not sign for this lease")
        if voucher and micro_usd(voucher["usd"]) != value_of(record, voucher["ms"]):
            yield Finding.of(last, f"it holds a voucher of {voucher['usd']} for {voucher['ms']} ms")
        if both_honest(evidence, record):
            earned += last.paid if last.role == "seller" else 0
            spent += last.paid if last.role == "buyer" else 0
    if evidence.final_looks is not None and earned != spent:
        node = next(iter(evidence.names))
        yield Finding(
            evidence.now_ms(), node, None, f"sellers earned {earned} micro-dollars, and buyers spent {spent}"
        )
