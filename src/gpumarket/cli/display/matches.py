"""The table of a search's results, with its notes and its sellers' track records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from decimal import Decimal

from gpumarket.cli.display.cards import local_time
from gpumarket.cli.display.names import party, seller_of
from gpumarket.cli.display.output import age, counted, print_note, print_table, rounded_usd, say, usd
from gpumarket.cli.display.proofs import evidence_of, proof_note
from gpumarket.market.names import skeleton
from gpumarket.records.keys import short_id
from gpumarket.schema.market import (
    HubRecordJson,
    MatchJson,
    TrackRecordJson,
)

_ACCESS = {"passthrough": "whole", None: "?"}
_STOCK = {"in_stock": "yes", "unknown": "?"}


def print_matches(matches: Sequence[MatchJson]) -> None:
    sources = {match["source"]: match["seller"] for match in matches if match["source"]}
    marks = {source: f"[{number}]" for number, source in enumerate(sources, 1)}
    has_each = any(match["count"] > 1 for match in matches)
    headings = (
        "CARD",
        "EVIDENCE",
        ">VRAM",
        "ACCESS",
        ">GPUS",
        ">USD/H",
        *[">EACH*"] * has_each,
        *[">COST+"] * (has_cost := "expected_usd" in matches[0]),
        "STOCK",
        "SELLER",
    )
    is_named = any(match.get("seller_name") for match in matches)
    wrapping = ("CARD", "SELLER") if is_named else "CARD"
    print_table(headings, (_match_row(match, marks, has_each) for match in matches), wrapping=wrapping)
    if has_each:
        print_note("* Computed: the total, divided by the GPUs.")
    if has_cost:
        print_note("+ Expected, for an hour's work. It allows for interruptions, and for proved speed.")
    for source, provider in sources.items():
        print_note(f"{marks[source]} {source}{f' ({provider})' if provider else ''}: cannot be rented here.")
    if any(match.get("can_prove") and not match["proof"] and not match["own"] for match in matches):
        print_note("Declared and detected are the seller's word. To test it, rent with --verified.")
    for note in dict.fromkeys(filter(None, map(proof_note, matches))):
        print_note(note)
    closing = {short_id(match["seller"] or ""): match["closes_at"] for match in matches if match["closes_at"]}
    if closing:
        print_note(
            "Closing: " + ", ".join(f"{key} {local_time(at or '')}" for key, at in closing.items()) + "."
        )
    if bare := {short_id(match["seller"] or "") for match in matches if _lacks_capabilities(match)}:
        print_note(f"Jobs get no capabilities (no chown, su or apt) at {', '.join(sorted(bare))}.")
    if last := {short_id(match["seller"] or "") for match in matches if _is_tried_last(match)}:
        named = ", ".join(sorted(last)[:5]) + (f" and {len(last) - 5} more" if len(last) > 5 else "")
        print_note(f"Tried last, for a recent failure or a very long credit window: {named}.")
    _print_namesakes(matches)
    _print_track_records(matches)


def _print_namesakes(matches: Sequence[MatchJson]) -> None:
    keys: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for match in matches:
        if name := match.get("seller_name"):
            keys[skeleton(name)][short_id(match["seller"] or "")] = name
    for alike in keys.values():
        if len(alike) > 1:
            name = next(iter(alike.values()))
            print_note(
                f'{" and ".join(alike)} are different sellers, with names like "{name}". Go by the key.'
            )


def _lacks_capabilities(match: MatchJson) -> bool:
    return match.get("capabilities") is False and not match["source"]


def _is_tried_last(match: MatchJson) -> bool:
    return bool((record := match.get("track_record")) and record["tried_last"])


def _print_track_records(matches: Sequence[MatchJson]) -> None:
    """A seller often has several offers, and most have no history, so this is a table of its own."""
    rows = {
        party(match["seller"] or "", match.get("seller_member")): (
            f"{record['interruptions_per_hour']:.2f}",
            _served(record),
            _served(record["hub"]) if record["hub"] else "-",
            rounded_usd(record["hub"]["fees_usd"]) if record["hub"] else "-",
            _share(match),
        )
        for match in reversed(matches)
        if (record := match.get("track_record"))
        and (record["hub"] or _served(record) != "-" or _share(match) != "-")
    }
    if rows:
        say()
        headings = ("SELLER", ">STOPS/H", "WITH YOU", "AT THE HUB", ">TO FAKE", ">FINISHED")
        print_table(headings, [(seller, *row) for seller, row in reversed(rows.items())], wrapping="SELLER")
        print_note("STOPS/H: interruptions to expect, 0.50 for a stranger. TO FAKE: the hub's fees, in USD.")


def _share(match: MatchJson) -> str:
    share = match["standing"] and match["standing"]["reliability"]
    return "-" if share is None else f"{int(Decimal(str(share)) * 100)}%"


def _served(record: TrackRecordJson | HubRecordJson) -> str:
    counts = (("fault", record["faults"]), ("notice", record["notices"]))
    told = [counted(round(count), word) for word, count in counts if round(count)]
    return ", ".join([age(record["served_ms"] // 1000), *told]) if record["served_ms"] or told else "-"


def _match_row(match: MatchJson, marks: Mapping[str, str], has_each: bool) -> tuple[object, ...]:
    stock = _STOCK[match["stock"]] if match["free"] is None else f"{min(match['free'], 9999)} free"
    if match["source"]:
        seller = f"{marks[match['source']]} {match['seller'] or ''}".strip()
        seller = seller if len(seller) <= 10 else seller[:9] + "…"
    else:
        seller = "you" if match["own"] else seller_of(match)
    return (
        match["gpu"],
        evidence_of(match),
        "?" if match["vram_mb"] is None else f"{match['vram_mb'] / 1024:.4g}GB",
        _ACCESS.get(match["access"], match["access"]),
        match["count"],
        (usd if len(match["usd_per_hour"] or "") <= 8 else rounded_usd)(match["usd_per_hour"]),
        *[rounded_usd(match["usd_per_gpu_hour"])] * has_each,
        *([rounded_usd(match["expected_usd"])] if "expected_usd" in match else []),
        stock + ("" if match["age_s"] is None else f", {age(match['age_s'])}"),
        seller,
    )
