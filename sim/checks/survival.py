"""Promises 6 and 10: nothing acknowledged is lost, and nothing that a peer sends does harm."""

from collections.abc import Iterator
from itertools import pairwise

from sim.checks.finding import Finding, both_honest, clear_spans, honest_histories, is_past_limits, value_of
from sim.checks.hub import had_a_wrong_clock, is_unfunded, ran_short
from sim.evidence import Container, Evidence, Json, Sighting, first_ended

_ORDER = ["proposed", "reserved", "starting", "running", "ended"]
_ROUND_MS = 9000  # Enough to time out one attempt, and to make the next.


def what_was_acknowledged_survives(evidence: Evidence) -> Iterator[Finding]:
    for claim in evidence.claims:
        held = claim.held
        if claim.node in evidence.dishonest:
            continue
        if held is None or held.signed_ms < claim.signed_ms or held.served_ms < claim.served_ms:
            yield Finding(claim.at_ms, claim.node, claim.lease, "it announced what it had not committed")
        elif claim.ended and held.state != "ended":
            yield Finding(
                claim.at_ms, claim.node, claim.lease, "it announced an end that it had not committed"
            )
    for (node, lease), history in evidence.histories.items():
        for before, after in pairwise(history):
            if after.signed_ms < before.signed_ms or _ORDER.index(after.state) < _ORDER.index(before.state):
                yield Finding.of(after, "its ledger went backwards")
        if (
            (node, lease) in evidence.erased
            and history[-1].granted
            and (history[-1].paid or history[-1].open)
        ):
            yield Finding.of(history[-1], "a lease vanished from its ledger")
    for record, history in honest_histories(evidence, "buyer"):
        theirs = evidence.histories.get((record["seller"], history[0].lease))
        if theirs and both_honest(evidence, record):
            yield from _ended_without_cause(evidence, record, history, theirs)
    if evidence.final_looks is not None:
        yield from _disagreements(evidence)


def _ended_without_cause(
    evidence: Evidence, record: Json, buyers: list[Sighting], sellers: list[Sighting]
) -> Iterator[Finding]:
    """In the credit window before an end for silence, the two must have had no chance to talk."""
    ends = [first_ended(history) for history in (buyers, sellers)]
    first = min(filter(None, ends), key=lambda seen: seen.at_ms, default=None)
    if (
        first is None
        or first.reason not in ("unpaid", "lost")
        or not (sellers[-1].started and buyers[-1].granted)
    ):
        return
    troubles = evidence.troubles_between(record["buyer"], record["seller"])
    if any(t.kind == "reboot" for t in troubles) and any(t.kind == "clock" for t in troubles):
        return  # A buyer that cannot tell how long it was down errs towards paying too little.
    if any(_went_unseen(evidence, record, each) for each in evidence.containers if each.lease == first.lease):
        return
    blocked = [(t.start_ms, t.end_ms) for t in troubles if t.kind != "clock"]
    began_ms = max(first.at_ms - record["creditWindowMs"], next(s.at_ms for s in sellers if s.started))
    if _waited_for_a_rank(evidence, buyers[-1], began_ms, first.at_ms):
        return
    clear_ms = max(clear_spans(began_ms, first.at_ms, blocked))
    if clear_ms > record["voucherEveryMs"] + _ROUND_MS + evidence.slack_ms and not _hold_ran_out(
        evidence, record, first, blocked
    ):
        yield Finding.of(
            first, f"it ended as {first.reason}, although nothing was wrong for {clear_ms:.0f} ms"
        )


def _waited_for_a_rank(evidence: Evidence, bought: Sighting, from_ms: int, until_ms: int) -> bool:
    """No lease of a group is paid until all have started, so trouble with one seller can end the others."""
    for (node, lease), history in evidence.histories.items():
        if node != bought.node or lease == bought.lease or not bought.bid or history[-1].bid != bought.bid:
            continue
        states = [seen.state for seen in history if seen.at_ms <= until_ms - _ROUND_MS]
        troubles = evidence.troubles_between(node, evidence.records[lease]["seller"])
        if states[-1:] == ["starting"] and any(
            t.start_ms < until_ms and t.end_ms > from_ms for t in troubles
        ):
            return True
    return False


def _went_unseen(evidence: Evidence, record: Json, container: Container) -> bool:
    """Whether it was lost in a power cut, or was stopped at its term or budget while its node was down."""
    warned_ms = container.warned_ms
    if container.cause != "stopped" or warned_ms is None:
        return container.cause == "lost"
    was_down = any(
        t.kind == "down" and t.start_ms <= warned_ms <= t.end_ms for t in evidence.troubles[container.node]
    )
    return was_down and is_past_limits(record, warned_ms - container.start_ms)


def _hold_ran_out(evidence: Evidence, record: Json, end: Sighting, blocked: list[tuple[int, float]]) -> bool:
    """Either the buyer's money did, or for all of the hold's reach the seller had no chance to redeem."""
    hub = evidence.hub
    if hub is None:
        return False
    holds = sorted([*hub.holds.get(end.lease, []), *hub.lost.get(end.lease, [])], key=lambda seen: seen.at_ms)
    if not holds:
        return False
    if end.lease in hub.lost and any(ran_short(record, [seen]) for seen in holds if not seen.closed):
        # A restored hub holds money for leases that have ended, so it may have less for this one.
        return True
    most = max(seen.covers for seen in holds)
    if ran_short(record, holds) and value_of(record, end.served_ms + 1) > most:
        return True
    cut = [(t.start_ms, t.end_ms) for t in evidence.troubles_between(record["seller"], hub.key)]
    # Until the seller has heard that a voucher was redeemed, a revocable hold reaches one credit window.
    was_revocable = record.get("revocable") and value_of(record, end.served_ms) <= value_of(
        record, record["creditWindowMs"]
    )
    reach_ms = record["creditWindowMs"] if was_revocable else holds[0].reach_ms
    began_ms = max(end.at_ms - reach_ms, holds[0].at_ms)
    clear_ms = max(clear_spans(began_ms, end.at_ms, blocked + cut))
    is_due = end.at_ms - holds[0].at_ms >= reach_ms - _ROUND_MS or ran_short(record, holds[:1])
    return had_a_wrong_clock(evidence, hub) or (
        is_due and clear_ms <= max(record["voucherEveryMs"], hub.redeem_every_ms) + 2 * _ROUND_MS
    )


def _disagreements(evidence: Evidence) -> Iterator[Finding]:
    for node, lease in evidence.unsettled:
        if both_honest(evidence, evidence.records[lease]) and not is_unfunded(evidence, lease):
            yield Finding(evidence.now_ms(), node, lease, "it never shows as settled")
    for last in evidence.finals():
        record = evidence.records[last.lease]
        if not both_honest(evidence, record):
            continue
        other = evidence.latest(record["seller" if last.role == "buyer" else "buyer"], last.lease)
        if last.open:
            yield Finding(evidence.now_ms(), last.node, last.lease, f"it is still open, and {last.state}")
        elif last.started and other is None and (last.paid or not _was_pruned(evidence, last)):
            yield Finding(evidence.now_ms(), last.node, last.lease, "the other side does not know it")
        elif other and last.started:
            ours, theirs = ((s.state, s.reason, s.billed_ms, s.paid, s.signed_ms) for s in (last, other))
            if ours != theirs:
                yield Finding(
                    evidence.now_ms(), last.node, last.lease, f"it has {ours}, and the other side {theirs}"
                )


def _was_pruned(evidence: Evidence, last: Sighting) -> bool:
    """Whether the other side has pruned it, which it may do only to a lease that paid nothing."""
    record = evidence.records[last.lease]
    return (record["seller" if last.role == "buyer" else "buyer"], last.lease) in evidence.erased


def no_peer_crashes_or_swells_a_node(evidence: Evidence) -> Iterator[Finding]:
    for at_ms, node, trace in evidence.failures:
        yield Finding(at_ms, node, None, f"it failed:\n{trace}")
    for (node, what), (size, most, at_ms) in evidence.excesses.items():
        if node not in evidence.dishonest:
            yield Finding(at_ms, node, None, f"it kept {size} {what}, and may keep {most}")
