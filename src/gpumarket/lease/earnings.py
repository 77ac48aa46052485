"""Earnings over time."""

from collections.abc import Iterable

from gpumarket.records.units import DAY_MS


def by_day(leases: Iterable[tuple[int, int, int]], first_ms: int, days: int) -> list[int]:
    """Each lease is its start, its billed time and its pay, which is spread evenly with no micro-dollar lost."""
    amounts = [0] * days
    for started_ms, billed_ms, paid in leases:
        first = max(0, (started_ms - first_ms) // DAY_MS)
        before = paid * min(billed_ms, max(0, first_ms - started_ms)) // billed_ms
        for day in range(min(first, days - 1), days):
            passed_ms = (
                billed_ms if day == days - 1 else min(billed_ms, first_ms + (day + 1) * DAY_MS - started_ms)
            )
            so_far = max(before, paid * passed_ms // billed_ms)
            amounts[day] += so_far - before
            if (before := so_far) == paid:
                break
    return amounts
