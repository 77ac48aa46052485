"""The command that shows what was earned and spent."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated

import typer

from gpumarket.cli.display.ledger import Ledger, print_ledger, print_ledger_csv, print_ledger_json
from gpumarket.cli.options.common import AsJson, Newest, client_of, text_option, typed
from gpumarket.records.errors import BadInput, quoted


def ledger(
    context: typer.Context,
    period: Annotated[
        str | None, text_option("--period", "DATE", "Only this year, month or day, in local time: 2026-03.")
    ] = None,
    since: Annotated[
        str | None, text_option("--since", "DATE", "Only from the start of this year, month or day.")
    ] = None,
    until: Annotated[str | None, text_option("--until", "DATE", "Only up to the end of this one.")] = None,
    limit: Newest = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Print a row for each lease, for a spreadsheet.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what was earned, redeemed, paid out and spent.

    A lease that crosses the edge of a period counts with the part that lies within it.

    Example: gpumarket ledger --period 2026 --csv > ledger.csv
    """
    if as_csv and as_json:
        raise BadInput("choose one of --csv and --json.")
    if period is not None and (since, until) != (None, None):
        raise BadInput("--period stands for both --since and --until. Give it, or those.")
    whole = typed("--period", period, _span)
    first, last = typed("--since", since, _span) or whole, typed("--until", until, _span) or whole
    start, end = first and first[0], last and last[1]
    found = Ledger(client_of(context).each("ledger", limit=limit, since=start, until=end))
    if as_json or as_csv:
        (print_ledger_json if as_json else print_ledger_csv)(found)
    else:
        print_ledger(found, f"from {start or 'the start'} to {end or 'now'}" if start or end else None)


def _span(text: str) -> tuple[str, str]:
    """When a year, a month or a day begins, and when the next does. A time begins and ends at once."""
    with suppress(ValueError, OverflowError):
        if found := re.fullmatch("([0-9]{4})(?:[-/.]([0-9]{1,2})(?:[-/.]([0-9]{1,2}))?)?", text.strip()):
            start = datetime(*(int(part or 1) for part in found.groups()))  # type: ignore[arg-type]
            later = start + timedelta(1 if found[3] else 31 if found[2] else 366)
            end = later if found[3] else later.replace(day=1)
            return start.astimezone().isoformat(), end.astimezone().isoformat()
        if ":" in text:
            return (at := datetime.fromisoformat(text.strip()).astimezone().isoformat()), at
    raise BadInput(
        f"{quoted(text)} is not a date. Write it like 2026, 2026-03, 2026-03-14 or 2026-03-14T09:30."
    )
