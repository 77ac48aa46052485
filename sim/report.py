"""What a run came to, for people and for programs."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from gpumarket.cli.display.output import print_pairs, print_table, say
from gpumarket.market.offers.names import parse_name
from gpumarket.records.money import format_usd
from sim.checks import check
from sim.checks.bids import fills
from sim.checks.finding import micro_usd
from sim.evidence import AutoPrice, Evidence, Json, ended_at_ms
from sim.hub_evidence import Flow, HubEvidence

_HUB = "{holds} holds, ${redeemed_usd} redeemed, ${paid_out_usd} paid out, {crashes} crashes"


class Sale(NamedTuple):
    at_ms: int
    card: str
    rate_per_card: int
    ended_ms: int


def sales(evidence: Evidence) -> list[Sale]:
    """The leases that their buyers saw running."""
    found = []
    for (_, lease), history in evidence.histories.items():
        if history[-1].role == "buyer" and history[-1].started:
            record = evidence.records[lease]
            card = parse_name(json.loads(record["ask"]["offer"])["gpu"]["model"]).title
            began_ms = next(seen.at_ms for seen in history if seen.started)
            ended_ms = ended_at_ms(history, evidence.now_ms())
            found.append(
                Sale(began_ms, card, micro_usd(record["usdPerHour"]) // record["size"]["cards"], ended_ms)
            )
    return found


def waits_ms(evidence: Evidence) -> list[int | None]:
    """For each wish of an honest buyer, the time from its first call to its lease, or None if it got none."""
    asked: dict[str, int] = {}
    waits: dict[str, int | None] = {}
    for rent in evidence.rents:
        asked.setdefault(rent.key, rent.asked_ms)
        if rent.error == "left":  # Its caller took the wish back, so the market did not fail it.
            continue
        if rent.error == "insufficient_funds":  # The wait begins anew once its user has added money.
            del asked[rent.key]
            continue
        if (
            rent.node not in evidence.dishonest
            and rent.answered_ms is not None
            and waits.get(rent.key) is None
        ):
            waits[rent.key] = rent.answered_ms - asked[rent.key] if rent.lease else None
    return list(waits.values())


def percentile(values: Sequence[int], share: float) -> int | None:
    return sorted(values)[min(len(values) - 1, int(share * len(values)))] if values else None


def summarise(evidence: Evidence) -> Json:
    waits, sold = waits_ms(evidence), sales(evidence)
    filled = [wait for wait in waits if wait is not None]
    sellers = [last for last in evidence.finals() if last.role == "seller" and last.started]
    rates: defaultdict[str, list[int]] = defaultdict(list)
    for sale in sold:
        rates[sale.card].append(sale.rate_per_card)
    faults = Counter(trouble.kind for troubles in evidence.troubles.values() for trouble in troubles)
    return {
        "trace": evidence.trace,
        "peers": len(evidence.names) - bool(evidence.hub),
        "dishonest": len(evidence.dishonest),
        "calm_after_s": (evidence.now_ms() - evidence.calm_from_ms) / 1000,
        "requests": len(waits),
        "leases": len(sold),
        "fill_rate": round(len(filled) / len(waits), 3) if waits else None,
        "time_to_lease_ms": {f"p{n}": percentile(filled, n / 100) for n in (50, 90, 99)},
        "refusals": dict(evidence.refusals.most_common()),
        "endings": dict(Counter(last.reason or "open" for last in sellers).most_common()),
        "served_ms": sum(last.served_ms for last in sellers),
        "unpaid_ms": sum(last.served_ms - last.billed_ms for last in sellers),
        "earned_usd": format_usd(sum(last.paid for last in sellers)),
        "containers": len(evidence.containers),
        **_bid_counts(evidence),
        "preemptions": dict(
            Counter(
                why for last in sellers if (why := json.loads(last.end_text or "{}").get("why"))
            ).most_common()
        ),
        "auto_prices": _auto_prices(evidence),
        "hub": _hub_summary(evidence, evidence.hub) if evidence.hub else None,
        "prices": {
            card: {"leases": len(found)}
            | {
                name: format_usd(percentile(found, share) or 0)
                for name, share in (("low", 0), ("median", 0.5), ("high", 1))
            }
            for card, found in sorted(rates.items())
        },
        "faults": {kind: count for kind, count in sorted(faults.items()) if kind not in ("cut", "loss")},
        "violations": [asdict(violation) for violation in check(evidence)],
    }


def _bid_counts(evidence: Evidence) -> Json:
    """A group is broken if some of it was reserved and nothing was paid."""
    groups = [
        histories
        for (node, bid, _), histories in fills(evidence).items()
        if evidence.bids[node, bid].get("nodes", 1) > 1 and any(history[-1].granted for history in histories)
    ]
    paid = sum(any(history[-1].paid for history in histories) for histories in groups)
    return {"bids": len(evidence.bids), "groups": paid, "broken_groups": len(groups) - paid}


def _auto_prices(evidence: Evidence) -> Json:
    """For each card: its sellers' middle price at first and at last, the lowest ever, and their middle floor."""
    histories: defaultdict[str, defaultdict[str, list[AutoPrice]]] = defaultdict(lambda: defaultdict(list))
    for price in evidence.auto_prices:
        histories[price.card][price.node].append(price)
    found = {}
    for card, sellers in sorted(histories.items()):
        figures = {
            "first": percentile([history[0].rate for history in sellers.values()], 0.5),
            "last": percentile([history[-1].rate for history in sellers.values()], 0.5),
            "lowest": min(price.rate for history in sellers.values() for price in history),
            "floor": percentile([history[-1].floor for history in sellers.values()], 0.5),
        }
        found[card] = {"sellers": len(sellers)} | {
            name: format_usd(rate or 0) for name, rate in figures.items()
        }
    return found


def _hub_summary(evidence: Evidence, hub: HubEvidence) -> Json:
    flows = [change.amount for change in hub.changes if isinstance(change, Flow)]
    return {
        "holds": len(hub.holds),
        "funded_usd": format_usd(sum(amount for amount in flows if amount > 0)),
        "redeemed_usd": format_usd(sum(history[-1].paid for history in hub.holds.values())),
        "paid_out_usd": format_usd(-sum(amount for amount in flows if amount < 0)),
        "crashes": sum(trouble.kind == "down" for trouble in evidence.troubles[hub.key]),
    }


def headlines(report: Json) -> list[tuple[str, object]]:
    def listed(counts: Json) -> str:
        return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"

    waits = ", ".join(f"{name} {wait_ms} ms" for name, wait_ms in report["time_to_lease_ms"].items())
    return [
        ("seed", report["seed"]),
        ("peers", f"{report['peers']}, {report['dishonest']} of them dishonest"),
        ("faults", listed(report["faults"])),
        ("leases", report["leases"]),
        ("containers", report["containers"]),
        (
            "fill rate",
            "-"
            if report["fill_rate"] is None
            else f"{report['fill_rate']:.1%} of {report['requests']} rents",
        ),
        ("time to lease", waits if report["leases"] else "-"),
        ("refusals", listed(report["refusals"])),
        ("endings", listed(report["endings"])),
        ("preemptions", listed(report["preemptions"])),
        ("unpaid time", f"{report['unpaid_ms'] / 1000:.0f} s of {report['served_ms'] / 1000:.0f} s served"),
        ("earned", f"${report['earned_usd']}"),
        ("hub", _HUB.format(**report["hub"]) if report["hub"] else "none"),
        ("settled", f"{report['calm_after_s']:.0f} s after the faults stopped"),
        ("violations", len(report["violations"])),
    ]


def print_report(report: Json) -> None:
    print_pairs([*headlines(report), ("trace", report["trace"])])
    if report["prices"]:
        say()
        rows = [(card, *row.values()) for card, row in report["prices"].items()]
        print_table(("USD A GPU-HOUR", ">LEASES", ">LOW", ">MEDIAN", ">HIGH"), rows)
    if report["auto_prices"]:
        say()
        rows = [(card, *row.values()) for card, row in report["auto_prices"].items()]
        print_table(("AUTOMATIC PRICE", ">SELLERS", ">FIRST", ">LAST", ">LOWEST", ">FLOOR"), rows)
