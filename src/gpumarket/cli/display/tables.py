"""The tables of prices, offers and leases, each within 80 columns."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from gpumarket.cli.display.names import party, seller_of
from gpumarket.cli.display.output import print_note, print_table, rounded_usd, usd
from gpumarket.cli.display.proofs import evidence_of, proof_note
from gpumarket.lease.why import WHY_IN_WORDS
from gpumarket.records.keys import short_id
from gpumarket.records.money import read_usd
from gpumarket.records.units import format_duration
from gpumarket.schema.market import (
    LeaseJson,
    PastJson,
    PricesJson,
)
from gpumarket.schema.selling import OfferJson

_LOOKED_AT = 500  # Leases, to see whether the table needs a column for names.
_BARS = "▁▂▃▄▅▆▇█"


def print_prices(rows: Sequence[PricesJson], *, with_history: bool) -> None:
    headings = ["CARD", ">SELLERS", ">OFFERS", ">CARDS", ">LOW", ">MEDIAN", ">HIGH"]
    cells = [
        [
            row["card"],
            row.get("sellers", "?"),
            row["offers"],
            row["cards"],
            *map(rounded_usd, (row["low_usd"], row["median_usd"], row["high_usd"])),
        ]
        + ([_trend(row["history"])] if with_history else [])
        for row in rows
    ]
    print_table(headings + ["PAST MEDIAN"] * with_history, cells, wrapping="CARD")
    print_note("USD for one GPU for an hour, computed from each offer's smallest size.")
    print_note("In the median a seller counts once, and new keys count for less.")


def _trend(history: Sequence[PastJson]) -> str:
    """The oldest median, and a line of them from then to now."""
    medians = [read_usd(past["median_usd"]) for past in history if past["median_usd"]]
    if not medians:
        return "-"
    points = min(len(medians), 12)
    shown = [medians[at * (len(medians) - 1) // max(1, points - 1)] for at in range(points)]
    low, span = min(shown), max(shown) - min(shown)
    bars = "".join(_BARS[7 * (median - low) // span if span else 3] for median in shown)
    return f"{rounded_usd(history[0]['median_usd'])} {bars}"


def print_offers(offers: Sequence[OfferJson]) -> None:
    rows = [
        (
            o["id"],
            o["gpu"],
            "detected" if o["detected"] else "declared",
            o["cards"],
            o["free"],
            f"{usd(o['usd_per_hour'])} for {o['count']}",
            "yes" if o["jobs"] else "no",
            "yes" if o.get("can_prove") else "no",
        )
        for o in offers
    ]
    print_table(
        ("OFFER", "CARD", "EVIDENCE", ">CARDS", ">FREE", ">USD/H", "JOBS", "PROOFS"), rows, wrapping="CARD"
    )


def print_leases(leases: Iterable[LeaseJson]) -> None:
    notes: deque[str] = deque(maxlen=5)
    rest = iter(leases)
    first = [*islice(rest, _LOOKED_AT)]
    is_named = any(" " in _other_party(lease) for lease in first)

    def row(lease: LeaseJson) -> tuple[str, ...]:
        name = short_id(lease["id"])
        if lease["why"]:
            notes.append(f"{name}: the card was taken back, since {WHY_IN_WORDS.get(lease['why'])}.")
        if (note := proof_note(lease)) and note not in notes:
            notes.append(note)
        return (
            name,
            lease["role"],
            lease["reason"] or lease["state"],
            f"{lease['count']} x {lease['gpu']}, {evidence_of(lease)}",
            usd(lease["usd_per_hour"]),
            format_duration(lease["billed_ms"]),
            lease["paid_usd"],
            *[_other_party(lease)] * is_named,
        )

    headings = ("LEASE", "ROLE", "STATE", "CARDS", ">USD/H", ">BILLED", ">PAID", *["WITH"] * is_named)
    print_table(headings, map(row, chain(first, rest)), wrapping=("WITH", "CARDS"))
    for note in notes:
        print_note(note)


def _other_party(lease: LeaseJson) -> str:
    return seller_of(lease) if lease["role"] == "buyer" else party(lease["buyer"], lease.get("buyer_name"))
