"""Promises 2 and 3 where an owner's rules meet a lease, judged by what its cards were really doing."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from sim.checks.finding import Finding, clear_spans, honest_histories
from sim.evidence import Evidence, Json, Spell, ended_at_ms, first_ended
from sim.fakes.clock import EPOCH_MS

_ENDS_WITHIN_MS = {"owner": 3000, "errors": 1500, "vanished": 3000, "silent": 22_000, "hot": 22_000}
_ENDS_WITHIN_MS["program"] = _ENDS_WITHIN_MS["owner"]
_ENDS_WITHIN_MS |= {"windows game": 3000, "no companion": 11_000, "leaving": 1500}
# The word that a lease's end gives for a kind of spell, where that is another.
_WHY = {"program": "owner", "windows game": "owner", "no companion": "silent"}
_PASSING_MS = {"no companion": 6000}  # A shorter one is no cause.
_AWAY = ("down", "asleep", "disk")


def a_card_that_is_wanted_or_ill_is_not_billed(evidence: Evidence) -> Iterator[Finding]:
    spells = _by_node(evidence)
    for _, history in honest_histories(evidence, "seller"):
        first, last = history[0], history[-1]
        ended_ms = ended_at_ms(history, evidence.now_ms())
        away = [(t.start_ms, t.end_ms) for t in evidence.troubles[last.node] if t.kind in _AWAY]
        own = [spell for spell in spells[last.node] if set(spell.devices) & set(first.devices.split(","))]
        for spell in own:
            # A card that does not answer cannot show its owner, or its heat.
            hidden = [
                (s.start_ms, s.end_ms) for s in own if s is not spell and s.kind in ("silent", "vanished")
            ]
            if spell.kind == "windows game":
                hidden += [(s.start_ms, s.end_ms) for s in own if s.kind == "no companion"]
            begin_ms, end_ms = max(spell.start_ms, first.at_ms), min(spell.end_ms, ended_ms)
            if (
                begin_ms < end_ms
                and max(clear_spans(begin_ms, end_ms, away + hidden)) > _ENDS_WITHIN_MS[spell.kind]
            ):
                yield Finding(
                    int(end_ms), last.node, last.lease, f"it went on although its card was: {spell.kind}"
                )


def a_lease_is_preempted_only_for_cause(evidence: Evidence) -> Iterator[Finding]:
    spells = _by_node(evidence)
    for _, history in honest_histories(evidence, "seller"):
        first, ended = history[0], first_ended(history)
        why = json.loads(ended.end_text or "{}").get("why") if ended else None
        causes = (
            spell
            for spell in spells[first.node]
            if _WHY.get(spell.kind, spell.kind) == why
            and spell.end_ms - spell.start_ms >= _PASSING_MS.get(spell.kind, 0)
            and set(spell.devices) & set(first.devices.split(","))
        )
        if (
            ended
            and why in _ENDS_WITHIN_MS
            and not any(s.start_ms <= ended.at_ms and s.end_ms >= first.at_ms - 2000 for s in causes)
        ):
            yield Finding.of(ended, f"it was preempted, but its card was never: {why}")


def a_lease_keeps_to_its_closing_time(evidence: Evidence) -> Iterator[Finding]:
    for record, history in honest_histories(evidence, "buyer"):
        closes_ms = _closes_ms(record)
        if (
            closes_ms
            and record.get("termMs")
            and _unix_ms(record["createdAt"]) + record["termMs"] > closes_ms + 5000
        ):
            yield Finding.of(history[0], "its term goes past the seller's closing time")
    for record, history in honest_histories(evidence, "seller"):
        closes_ms, last = _closes_ms(record), history[-1]
        troubles = evidence.troubles[last.node]
        if closes_ms and not any(trouble.kind == "clock" for trouble in troubles):
            ended_ms = ended_at_ms(history, evidence.now_ms())
            away = [(t.start_ms, t.end_ms) for t in troubles if t.kind in _AWAY]
            begin_ms = max(closes_ms - EPOCH_MS, history[0].at_ms)
            end_ms = min(ended_ms, closes_ms - EPOCH_MS + 60_000)  # No hours are closed for less.
            if begin_ms < end_ms and max(clear_spans(begin_ms, end_ms, away)) > 2000:
                yield Finding(end_ms, last.node, last.lease, "it went on past its closing time")


def an_automatic_price_does_not_spiral(evidence: Evidence) -> Iterator[Finding]:
    for at_ms, node, card, rate, floor in evidence.auto_prices:
        if rate < floor:
            yield Finding(at_ms, node, None, f"it asks {rate} micro-dollars, under its floor of {floor}")
        elif rate < evidence.least_chosen.get(card.split()[-1], 0):
            yield Finding(at_ms, node, None, f"it asks {rate} micro-dollars, less than any person has asked")


def a_cards_own_power_limit_comes_back(evidence: Evidence) -> Iterator[Finding]:
    for node, card in evidence.still_capped:
        yield Finding(evidence.now_ms(), node, None, f"{card} is still capped, with no lease")


def _by_node(evidence: Evidence) -> defaultdict[str, list[Spell]]:
    found = defaultdict(list)
    for spell in evidence.spells:
        found[spell.node].append(spell)
    return found


def _closes_ms(record: Json) -> int | None:
    closes = json.loads(record["ask"]["offer"]).get("gpumarket", {}).get("closesAt")
    return _unix_ms(closes) if closes else None


def _unix_ms(instant: str) -> int:
    return round(datetime.fromisoformat(instant).timestamp() * 1000)
