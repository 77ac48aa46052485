"""Promises 1, 2 and 5: what a lease holds, what it is for, and that there is one of it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

from sim.checks.finding import Finding, honest_histories, id_of, is_signed_by, micro_usd
from sim.evidence import Evidence, Json, Sighting


def no_card_is_leased_twice(evidence: Evidence) -> Iterator[Finding]:
    live: defaultdict[tuple[str, str], dict[str, Sighting]] = defaultdict(dict)
    for seen in evidence.sightings:
        if seen.role != "seller" or seen.node in evidence.dishonest:
            continue
        record = evidence.records[seen.lease]
        leases = live[seen.node, record["offerId"]]
        before = leases.pop(seen.lease, None)
        if seen.state == "ended":
            continue
        leases[seen.lease] = seen
        if before is None or before.cards != seen.cards:
            cards = [card for other in leases.values() for card in other.cards]
            leased = sum(evidence.records[lease]["size"]["cards"] for lease in leases)
            if not len(cards) == len(set(cards)) == leased <= max(_prices(record)):
                yield Finding.of(seen, f"leases for {leased} of {max(_prices(record))} cards hold {cards}")


def a_lease_is_what_was_asked_at_the_signed_price(evidence: Evidence) -> Iterator[Finding]:
    for role in ("buyer", "seller"):
        for record, history in honest_histories(evidence, role):
            last = history[-1]
            if not last.granted:
                continue
            if id_of(record) != last.lease or not all(
                is_signed_by(record, record[p]) for p in ("buyer", "seller")
            ):
                yield Finding.of(last, "its record is not the one that both sides signed")
            if not is_signed_by(record["ask"], record["seller"]):
                yield Finding.of(last, "its ask is not the seller's")
            if _prices(record).get(record["size"]["cards"]) != micro_usd(record["usdPerHour"]):
                yield Finding.of(last, f"its rate of {record['usdPerHour']} is not the ask's")
    for rent in evidence.rents:
        if rent.lease and rent.node not in evidence.dishonest:
            for unmet in unmet_in(rent.request, evidence.records[rent.lease]):
                yield Finding(rent.answered_ms or 0, rent.node, rent.lease, f"it does not meet {unmet}")


def a_retry_makes_no_second_lease(evidence: Evidence) -> Iterator[Finding]:
    first: dict[tuple[str, str | None], str] = {}
    for _, history in honest_histories(evidence, "buyer"):
        last = history[-1]
        if (last.started or last.paid) and first.setdefault(
            (last.node, last.intent), last.lease
        ) != last.lease:
            yield Finding(
                last.at_ms, last.node, None, f"one intent ran two leases, the second {last.lease[7:15]}"
            )
    answers: dict[tuple[str, str], str] = {}
    for rent in evidence.rents:
        if rent.lease and answers.setdefault((rent.node, rent.key), rent.lease) != rent.lease:
            yield Finding(rent.answered_ms or 0, rent.node, None, "one key was answered with two leases")


def a_caller_that_left_buys_nothing(evidence: Evidence) -> Iterator[Finding]:
    last_calls = {(rent.node, f"key:{rent.key}"): rent for rent in evidence.rents}
    left_ms = {
        key: rent.answered_ms or 0 for key, rent in last_calls.items() if rent.is_attended and rent.error
    }
    for _, history in honest_histories(evidence, "buyer"):
        began = next((seen for seen in history if seen.started), None)
        if began and began.at_ms > left_ms.get((began.node, began.intent or ""), began.at_ms):
            yield Finding.of(began, "it began after its caller had left")


def offer_of(record: Json) -> Json:
    offer: Json = json.loads(record["ask"]["offer"], parse_float=Fraction)
    return offer


def _prices(record: Json) -> dict[int, int]:
    """Micro-dollars an hour for each count of cards, for the hourly offers that simulated sellers write."""
    offer = offer_of(record)
    stated, span = offer["gpu"].get("count", 1), offer["gpu"].get("range")
    counts = [stated, *(range(span["min"], span["max"] + 1, span.get("step", 1)) if span else ())]
    each = Fraction(span["price"]["amount"], span["price"].get("per", 1)) if span else 0
    return {n: int((offer["price"]["amount"] + (n - stated) * each) * 10**6) for n in counts}


def unmet_in(request: Json, record: Json) -> list[str]:
    """Models are compared by their digits alone. tests/market holds the rules for names and labels."""

    def digits(name: str) -> str:
        return max("".join(c if c.isdigit() else " " for c in name).split(), key=len, default="")

    gpu, count, models = offer_of(record)["gpu"], request.get("count", 1), request.get("gpu", [])
    link = request.get("interconnect") if count > 1 else None
    met = {
        "count": record["size"]["cards"] == min((n for n in _prices(record) if n >= count), default=None),
        "vram_mb": gpu.get("vram_mb", 0) >= request.get("vram_mb", 0),
        "max_price": Fraction(record["usdPerHour"])
        <= Fraction(str(request.get("max_price", 10**9)).lstrip("$")),
        "interconnect": link in (None, gpu.get("interconnect"))
        or (link, gpu.get("interconnect")) == ("nvlink", "nvswitch"),
        "gpu": not models
        or any(digits(m) in gpu["model"] for m in ([models] if isinstance(models, str) else models)),
        "term_ms": record["termMs"] == request.get("term_ms"),
        "budget": Fraction(record["budgetUsd"] or -1) == Fraction(request.get("budget") or -1),
    }
    return [f"{key} = {request.get(key)}" for key, is_met in met.items() if not is_met]
