"""What a strategy came to: what it rented, paid, waited and lost."""

from collections import Counter, defaultdict
from typing import NamedTuple

from gpumarket.cli.display.output import counted, print_pairs, print_table, say, usd
from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease, Role
from gpumarket.market.offers.names import parse_name
from gpumarket.records.money import format_usd
from gpumarket.records.units import HOUR_MS, format_duration
from sim.evidence import Json, ended_at_ms
from sim.hosts.machine import Machine

_LOSSES = (Reason.RECLAIMED, Reason.LOST, Reason.FAILED, Reason.UNPAID)
_ENDINGS = {
    "exit": "the strategy exited with {exit_code}",
    "time": "the time was up",
    "interrupt": "it was interrupted",
    "signal": "it was told to stop",
}


class Span(NamedTuple):
    start_ms: int
    end_ms: int


class _Use(NamedTuple):
    leases: int = 0
    card_ms: int = 0
    paid: int = 0

    def plus(self, card_ms: int, paid: int) -> "_Use":
        return _Use(self.leases + 1, self.card_ms + card_ms, self.paid + paid)

    @property
    def price(self) -> str | None:
        return format_usd(self.paid * HOUR_MS // self.card_ms) if self.card_ms else None


def score(buyer: Machine, machines: list[Machine], span: Span) -> Json:
    own = _by_card(leases := _bought(buyer))
    others = _by_card([lease for other in machines if other is not buyer for lease in _bought(other)])
    held = sorted(_span_of(buyer, lease, span) for lease in leases)
    jobs = buyer.jobs()
    return {
        "market_ms": span.end_ms - span.start_ms,
        "leases": len(leases),
        "gpu_ms": sum(use.card_ms for use in own.values()),
        "paid_usd": format_usd(sum(use.paid for use in own.values())),
        "first_lease_ms": held[0].start_ms - span.start_ms if held else None,
        "without_lease_ms": _uncovered_ms(span, held),
        "lost": dict(Counter(lease.reason for lease in leases if lease.reason in _LOSSES).most_common()),
        "left_running": sum(not lease.ended for lease in leases),
        "jobs": dict(Counter(job.state for job in jobs).most_common()),
        "cards": {
            card: {
                "leases": use.leases,
                "gpu_ms": use.card_ms,
                "paid_usd": format_usd(use.paid),
                "usd_per_gpu_hour": use.price,
                "others_usd_per_gpu_hour": others[card].price,
            }
            for card, use in sorted(own.items())
        },
    }


def _by_card(leases: list[Lease]) -> defaultdict[str, _Use]:
    uses: defaultdict[str, _Use] = defaultdict(_Use)
    for lease in leases:
        card = parse_name(lease.gpu).title
        uses[card] = uses[card].plus(lease.billed_ms * lease.agreement.size.cards, lease.paid)
    return uses


def _bought(machine: Machine) -> list[Lease]:
    return [lease for lease in machine.leases() if lease.role is Role.BUYER and lease.started_ms is not None]


def _span_of(buyer: Machine, lease: Lease, whole: Span) -> Span:
    history = buyer.evidence.histories[buyer.key, lease.id]
    return Span(
        next(seen.at_ms for seen in history if seen.started),
        ended_at_ms(history, whole.end_ms),
    )


def _uncovered_ms(whole: Span, parts: list[Span]) -> int:
    uncovered_ms, reached_ms = 0, whole.start_ms
    for part in [*parts, Span(whole.end_ms, whole.end_ms)]:
        uncovered_ms += max(0, part.start_ms - reached_ms)
        reached_ms = max(reached_ms, part.end_ms)
    return uncovered_ms


def print_score(report: Json) -> None:
    def listed(counts: Json) -> str:
        return ", ".join(f"{count} {name}" for name, count in counts.items()) or "none"

    first_ms, whole = report["first_lease_ms"], format_duration(report["market_ms"])
    first = "" if first_ms is None else f"{format_duration(first_ms)} for the first lease, and "
    left = f", {report['left_running']} of them left running" if report["left_running"] else ""
    say()
    print_pairs(
        [
            (
                "market",
                f"seed {report['seed']}, {report['peers']} peers, {report['speed']:g} times real time",
            ),
            ("ended", f"after {whole}: {_ENDINGS[report['ending']].format(**report)}"),
            (
                "rented",
                f"{report['gpu_ms'] / HOUR_MS:.2f} GPU-hours in {counted(report['leases'], 'lease')}{left}",
            ),
            ("paid", f"${usd(report['paid_usd'])}"),
            ("waited", f"{first}{format_duration(report['without_lease_ms'])} in all with no lease"),
            ("lost", listed(report["lost"])),
            ("jobs", listed(report["jobs"])),
        ]
    )
    if report["cards"]:
        say()
        rows = [
            (
                card,
                row["leases"],
                f"{row['gpu_ms'] / HOUR_MS:.2f}",
                *(usd(row[name]) for name in ("paid_usd", "usd_per_gpu_hour", "others_usd_per_gpu_hour")),
            )
            for card, row in report["cards"].items()
        ]
        print_table(("CARD", ">LEASES", ">GPU-HOURS", ">PAID", ">A GPU-HOUR", ">OTHERS PAID"), rows)
