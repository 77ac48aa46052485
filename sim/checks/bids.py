"""Promises 2, 3, 5 and 6 for bids, groups and the budgets that leases share."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from sim.checks.finding import Finding, honest_histories, micro_usd, value_of
from sim.checks.leases import offer_of, unmet_in
from sim.evidence import Evidence, Sighting

Purse = tuple[str, str]  # A node, and "daily", a token's name, or a bid's or a pool's id.


def no_budget_is_passed(evidence: Evidence) -> Iterator[Finding]:
    """A budget that was lowered binds what is signed from a credit window on, so its highest value counts."""
    signed: Counter[Purse] = Counter()
    counted: dict[str, int] = {}
    for seen in _bought(evidence):
        # What was prepaid and not served comes back.
        value = value_of(
            evidence.records[seen.lease], seen.billed_ms if seen.state == "ended" else seen.signed_ms
        )
        before, counted[seen.lease] = counted.get(seen.lease, 0), value
        for name in filter(
            None, ("daily", seen.token, seen.bid, evidence.pools.get((seen.node, seen.bid or "")))
        ):
            signed[purse := (seen.node, name)] += value - before
            if value > before and signed[purse] > evidence.budgets.get(purse, float("inf")):
                yield Finding.of(
                    seen, f"it signed for {signed[purse]} of the {evidence.budgets[purse]} of {name}"
                )


def no_quota_is_passed(evidence: Evidence) -> Iterator[Finding]:
    held: defaultdict[Purse, dict[str, int]] = defaultdict(dict)
    for seen in _bought(evidence):
        cards = held[purse := (seen.node, seen.token or "")]
        cards[seen.lease] = evidence.records[seen.lease]["size"]["cards"] * (
            seen.state in ("starting", "running")
        )
        if sum(cards.values()) > evidence.quotas.get(purse, float("inf")):
            yield Finding.of(seen, f"its token holds {sum(cards.values())} cards, past its quota")


def no_part_of_a_group_is_billed(evidence: Evidence) -> Iterator[Finding]:
    for (node, bid, _), histories in fills(evidence).items():
        paid = [seen for history in histories for seen in history if seen.voucher_text]
        if not paid or _is_a_replacement(evidence, histories):
            continue
        first, order = min(paid), evidence.bids[node, bid]
        started = [
            record
            for history in histories
            if any(seen.started and seen.at_ms <= first.at_ms for seen in history)
            and _did_start(
                evidence, (record := evidence.records[history[0].lease])["seller"], history[0].lease
            )
        ]
        if (sellers := len({record["seller"] for record in started})) != order.get("nodes", 1):
            yield Finding.of(first, f"it was billed when {sellers} of {order.get('nodes', 1)} had started")
        if order.get("same") == ["gpu"] and len({offer_of(record)["gpu"]["model"] for record in started}) > 1:
            yield Finding.of(first, "its group's cards are not the same")


def no_container_starts_before_every_image(evidence: Evidence) -> Iterator[Finding]:
    containers = {container.lease: container for container in evidence.containers}
    for histories in fills(evidence).values():
        # A reservation that was let go is no member.
        leases = [history[0].lease for history in histories if any(s.state == "starting" for s in history)]
        honest = [lease for lease in leases if evidence.records[lease]["seller"] not in evidence.dishonest]
        last_ms = max((evidence.pulls.get(lease, float("inf")) for lease in honest), default=0)
        for made in filter(None, map(containers.get, honest)):
            if made.start_ms < last_ms:
                yield Finding(made.start_ms, made.node, made.lease, "it ran before its group had every image")


def a_bid_gets_what_it_asked(evidence: Evidence) -> Iterator[Finding]:
    for record, history in honest_histories(evidence, "buyer"):
        last = history[-1]
        if last.bid and last.started:
            order = evidence.bids[last.node, last.bid]
            for unmet in unmet_in({**order, "budget": None, "term_ms": record["termMs"]}, record):
                yield Finding.of(last, f"it does not meet its bid's {unmet}")
            if micro_usd(record["usdPerHour"]) and last.signed_ms > order.get("term_ms", last.signed_ms):
                yield Finding.of(last, "it outlasts its bid's term")


def no_group_starts_beyond_its_limits(evidence: Evidence) -> Iterator[Finding]:
    """By the links as they truly are. A transfer may time a link as a little faster than it is."""
    live: defaultdict[Purse, dict[str, str]] = defaultdict(dict)  # By lease, its seller.
    for seen in _bought(evidence):
        members, record = live[seen.node, seen.bid or ""], evidence.records[seen.lease]
        if not seen.bid or seen.state not in ("starting", "running"):
            members.pop(seen.lease, None)
        elif seen.lease not in members:
            order = evidence.bids[seen.node, seen.bid]
            if order.get("network") and not offer_of(record)["gpumarket"]["jobs"].get("network"):
                yield Finding.of(seen, "its group insists on a network, which its seller cannot give")
            for seller in members.values():
                latency_ms, bps, is_relayed = evidence.link_of(record["seller"], seller)
                if (
                    latency_ms > order.get("max_latency_ms", latency_ms)
                    or 1.1 * bps < order.get("min_bandwidth_bps", 0)
                    or (is_relayed and order.get("direct"))
                ):
                    link = f"{latency_ms} ms and {bps:.0f} bit/s" + ", relayed" * is_relayed
                    yield Finding.of(seen, f"it started beyond its limits, on a link of {link}")
            members[seen.lease] = record["seller"]


def a_bid_is_filled_once_at_a_time(evidence: Evidence) -> Iterator[Finding]:
    live: defaultdict[Purse, set[str]] = defaultdict(set)
    paid: defaultdict[Purse, set[str]] = defaultdict(set)
    for seen in _bought(evidence):
        if seen.bid:
            order = evidence.bids[purse := (seen.node, seen.bid)]
            (live[purse].add if seen.state in ("starting", "running") else live[purse].discard)(seen.lease)
            paid[purse] |= {seen.lease} if seen.voucher_text else set()
            if len(
                live[purse] if order.get("keep") or "replace_ms" in order else live[purse] | paid[purse]
            ) > order.get("nodes", 1):
                yield Finding.of(seen, "its bid has more leases than it asked for")


def every_bid_comes_to_an_end(evidence: Evidence) -> Iterator[Finding]:
    for node, bid in evidence.open_bids:
        yield Finding(evidence.now_ms(), node, None, f"the cancelled bid {bid[:8]} is not finished")


def the_wait_for_a_rank_is_bounded(evidence: Evidence) -> Iterator[Finding]:
    """Time is counted by what the others were paid, so a buyer's own troubles stretch it by a window at most."""
    running: defaultdict[Purse, set[str]] = defaultdict(set)
    # While a rank is missing: what each lease had signed when that was first seen.
    short: dict[Purse, dict[str, int]] = {}
    for seen in _bought(evidence):
        order = evidence.bids.get(purse := (seen.node, seen.bid or ""), {})
        if "replace_ms" not in order:
            continue
        (running[purse].add if seen.state == "running" else running[purse].discard)(seen.lease)
        if len(running[purse]) in (0, order["nodes"]):
            short.pop(purse, None)
        elif seen.state == "running" and seen.voucher_text:
            record, signed = evidence.records[seen.lease], short.setdefault(purse, {})
            waited_ms = seen.signed_ms - signed.setdefault(seen.lease, seen.signed_ms)
            # Each lost rank has its own wait, and the others have 30 s once rank 0 has completed.
            most_ms = order["replace_ms"] * (order["nodes"] - 1) + 30_000 + record["creditWindowMs"]
            if waited_ms > most_ms and not any(
                t.kind in ("clock", "disk") for t in evidence.troubles[seen.node]
            ):
                yield Finding.of(seen, f"it was paid for {waited_ms} ms while a rank was missing")


def _is_a_replacement(evidence: Evidence, histories: list[list[Sighting]]) -> bool:
    """Whether another lease of its bid, which may replace ranks, was running when it was proposed."""
    first = min(history[0] for history in histories)
    if "replace_ms" not in evidence.bids[first.node, first.bid or ""]:
        return False
    return any(
        [seen.state for seen in history if seen.at_ms <= first.at_ms][-1:] == ["running"]
        for (node, _), history in evidence.histories.items()
        if node == first.node and history[0].bid == first.bid
    )


def _bought(evidence: Evidence) -> Iterator[Sighting]:
    return (
        seen for seen in evidence.sightings if seen.role == "buyer" and seen.node not in evidence.dishonest
    )


def fills(evidence: Evidence) -> dict[tuple[str, str, str], list[list[Sighting]]]:
    """The leases that were taken together. An intent of a bid names it, the fill and the seller."""
    fills = defaultdict(list)
    for _, history in honest_histories(evidence, "buyer"):
        if (first := history[0]).bid:
            fills[first.node, first.bid, (first.intent or "").split()[1]].append(history)
    return fills


def _did_start(evidence: Evidence, seller: str, lease: str) -> bool:
    return seller in evidence.dishonest or any(seen.started for seen in evidence.histories[seller, lease])
