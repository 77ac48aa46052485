"""Promise 7 at the hub: it pays only what was signed for and funded, and pays honest sellers all of it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from sim.checks.finding import Finding, honest_histories, micro_usd, value_of
from sim.evidence import Evidence, Json, Sighting
from sim.hub_evidence import Flow, HoldSighting, HubEvidence


def the_hub_pays_what_was_signed_and_funded(evidence: Evidence) -> Iterator[Finding]:
    if hub := evidence.hub:
        yield from (Finding(at_ms, hub.key, None, what) for at_ms, what in hub.complaints)
        yield from _no_balance_is_spent_twice(evidence, hub)
        yield from _only_signed_time_is_paid(evidence, hub)
        yield from _answers_were_committed(hub)
        for record, history in honest_histories(evidence, "seller"):
            if record["hub"]:
                yield from _a_seller_is_covered_and_paid(evidence, hub, record, history)


def ran_short(record: Json, holds: list[HoldSighting]) -> bool:
    """Whether the hold was last extended by less than its reach, since the buyer had no more."""
    last = next(seen for seen in reversed(holds) if not seen.closed)
    return last.covers < value_of(record, last.paid_ms + last.reach_ms)


def is_unfunded(evidence: Evidence, lease: str) -> bool:
    """Whether its seller is still asking for pay that its buyer has no money for."""
    record, hub = evidence.records[lease], evidence.hub
    sold = evidence.latest(record["seller"], lease)
    if hub is None or sold is None or not (holds := hub.holds.get(lease)):
        return False
    return holds[-1].paid < sold.paid and hub.free.get(record["buyer"], 0) <= value_of(record, 1) + 1


def had_a_wrong_clock(evidence: Evidence, hub: HubEvidence) -> bool:
    return any(trouble.kind == "clock" for trouble in evidence.troubles[hub.key])


def _no_balance_is_spent_twice(evidence: Evidence, hub: HubEvidence) -> Iterator[Finding]:
    """Replays all that happened, with money coming only from the operator, the chain and rent."""
    owns: Counter[str] = Counter()
    held: Counter[str] = Counter()
    paid_out: Counter[str] = Counter()
    before: dict[str, tuple[int, int]] = {}
    for change in hub.changes:
        if isinstance(change, Flow):
            key, lease = change.key, None
            owns[key] += change.amount
            paid_out[key] += max(0, -change.amount)
        else:
            key, lease = change.payer, change.lease
            covers, paid = before.get(lease, (0, 0))
            fee = change.paid * hub.fee_bps // 10_000 - paid * hub.fee_bps // 10_000
            owns[key] -= change.paid - paid
            owns[change.payee] += change.paid - paid - fee
            owns[""] += fee
            held[key] += (change.covers - change.paid) - (covers - paid)
            before[lease] = change.covers, change.paid
        if held[key] > owns[key]:
            what = f"{evidence.names[key]} has {owns[key]} micro-dollars, which back holds of {held[key]}"
            yield Finding(change.at_ms, hub.key, lease, what)
    for key, amount in paid_out.items():
        if amount > (asked := sum(usd for (payee, _), usd in hub.withdrawn.items() if payee == key)):
            what = f"it paid out {amount} micro-dollars to {evidence.names[key]}, who asked for {asked}"
            yield Finding(evidence.now_ms(), hub.key, None, what)
    for key in sorted({*owns, *hub.balances}) if hub.balances is not None else ():
        if (booked := (hub.balances or {}).get(key, 0)) != owns[key]:
            what = (
                f"it books {booked} micro-dollars for {evidence.names.get(key, 'fees')}, and not {owns[key]}"
            )
            yield Finding(evidence.now_ms(), hub.key, None, what)


def _only_signed_time_is_paid(evidence: Evidence, hub: HubEvidence) -> Iterator[Finding]:
    for lease, holds in hub.holds.items():
        record = evidence.records.get(lease)
        if record is None:
            yield Finding(holds[0].at_ms, hub.key, lease, "it holds money for a lease that no buyer proposed")
            continue
        buyers = evidence.histories.get((record["buyer"], lease), [])
        times = [seen.at_ms for seen in buyers]
        for seen in holds:
            signed_ms = buyers[bisect_right(times, seen.at_ms) - 1].signed_ms if buyers else 0
            if seen.paid_ms > signed_ms or seen.paid != value_of(record, seen.paid_ms):
                what = f"it paid {seen.paid} micro-dollars for {seen.paid_ms} ms, of {signed_ms} signed"
                yield Finding(seen.at_ms, hub.key, lease, what)
        for earlier, later in pairwise(holds):
            if later.paid < earlier.paid or (earlier.closed and not later.closed):
                yield Finding(later.at_ms, hub.key, lease, "its ledger went backwards")


def _answers_were_committed(hub: HubEvidence) -> Iterator[Finding]:
    for record, held in hub.told:
        is_hold = record["type"] == "gpumarket.hold"
        promised = micro_usd(record["coversUsd"] if is_hold else record["total"]["usd"])
        if promised > ((held.covers if is_hold else held.paid) if held else 0):
            yield Finding(
                held.at_ms if held else 0, hub.key, record["lease"], "it signed what it had not committed"
            )


def _a_seller_is_covered_and_paid(
    evidence: Evidence, hub: HubEvidence, record: Json, history: list[Sighting]
) -> Iterator[Finding]:
    last = history[-1]
    holds = hub.holds.get(last.lease, [])
    promised = [*holds, *hub.lost.get(last.lease, [])]
    for seen in history:
        if seen.granted and not seen.has_hold:
            yield Finding.of(seen, "it signed before its hold was saved, so a restart would lift that limit")
            return
        covers = max((hold.covers for hold in promised if hold.at_ms <= seen.at_ms), default=None)
        if seen.granted and (covers is None or value_of(record, seen.served_ms) > covers):
            yield Finding.of(seen, f"it served {seen.served_ms} ms with a hold of {covers} micro-dollars")
            return
    if evidence.final_looks is None or last.open:
        return
    was_lost = last.lease in hub.lost
    if was_lost and (holds[-1].paid if holds else 0) < last.paid and not is_unfunded(evidence, last.lease):
        yield Finding(evidence.now_ms(), last.node, last.lease, "the restored hub never got it back")
    if not holds or was_lost:
        return
    final = holds[-1]
    # A seller may forget an unpaid lease whose hold it never heard of.
    if not final.closed and (last.granted or (last.node, last.lease) not in evidence.erased):
        yield Finding(evidence.now_ms(), last.node, last.lease, "its hold is still open")
    if record["buyer"] in evidence.dishonest and last.paid <= last.redeemed <= final.paid <= value_of(
        record, last.served_ms
    ):
        return  # The buyer may have shown the hub a voucher that it kept from the seller.
    if last.redeemed != final.paid or (
        final.paid != last.paid and not _lapsed(evidence, hub, holds, last.paid)
    ):
        what = f"it earned {last.paid} micro-dollars, has a receipt for {last.redeemed}, and was paid {final.paid}"
        yield Finding(evidence.now_ms(), last.node, last.lease, what)


def _lapsed(evidence: Evidence, hub: HubEvidence, holds: list[HoldSighting], earned: int) -> bool:
    """Whether the hold fell below what was earned only once its `redeemBy` had passed."""
    extended = next(seen for seen in reversed(holds) if not seen.closed)
    cut = next((seen for seen in holds if seen.closed and seen.covers < earned), None)
    is_late = cut is not None and cut.at_ms >= extended.at_ms + extended.reach_ms * 3 // 2
    return holds[-1].paid < earned and (is_late or had_a_wrong_clock(evidence, hub))
