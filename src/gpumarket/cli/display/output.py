"""What a command prints. Results go to standard output and advice to standard error, always as plain text."""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

import typer

from gpumarket.records.errors import printable
from gpumarket.records.jsontext import dump_json
from gpumarket.records.money import read_usd, short_usd

T = TypeVar("T")

MONEY = {"usdc": "USDC", "credit": "credit", "iou": "IOUs"}

_MOST_LAID_OUT = 500


def print_json(value: object) -> None:
    print(dump_json(value, indent=2, ascii_only=True))


def print_json_list(items: Iterable[object], margin: str = "", end: str = "\n") -> None:
    """As `print_json` prints a list, an item at a time."""
    before = "["
    for item in items:
        text = dump_json(item, indent=2, ascii_only=True)
        sys.stdout.write(f"{before}\n{textwrap.indent(text, margin + '  ')}")
        before = ","
    print("[]" if before == "[" else f"\n{margin}]", end=end)


def print_list(items: Iterator[T], show: Callable[[Iterable[T]], None], kind: str, as_json: bool) -> None:
    if as_json:
        print_json_list(items)
    elif first := [*islice(items, 1)]:
        show(chain(first, items))
    else:
        advise(f"There are no {kind}{'es' if kind.endswith('ch') else 's'} yet.")


def say(text: str = "") -> None:
    print(_safe(text), flush=True)


def print_result(value: object, in_words: str, as_json: bool) -> None:
    print_json(value) if as_json else say(in_words)


def advise(text: str) -> None:
    print(_safe(text), file=sys.stderr, flush=True)


def print_pairs(pairs: Iterable[tuple[str, object]]) -> None:
    rows = list(pairs)
    width = max(len(name) for name, _ in rows)
    for name, value in rows:
        print(f"{name:<{width}}  {printable(str(value))}")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], *, wrapping: str | tuple[str, ...] = ()
) -> None:
    """A heading that starts with ">" is set to the right. Only the columns in `wrapping` ever give way."""
    rest = ([printable(str(cell)) for cell in row] for row in rows)
    first, names = [*islice(rest, _MOST_LAID_OUT + 1)], [heading.lstrip(">") for heading in headings]
    widths = [max(map(len, column)) for column in zip(names, *first, strict=True)]
    fits = sum(widths) + 2 * (len(widths) - 1) <= shutil.get_terminal_size().columns
    # rich is slow to import, needs every row before it prints one, and takes a millisecond for each.
    if len(first) <= _MOST_LAID_OUT and not (fits and all("".join(row).isascii() for row in first)):
        _print_wrapped(headings, first, (wrapping,) if isinstance(wrapping, str) else wrapping)
    else:
        _print_plain(headings, widths, chain([names], first, rest))


def _print_plain(headings: Sequence[str], widths: Sequence[int], rows: Iterable[Sequence[str]]) -> None:
    layouts = [
        f"{'>' if each[:1] == '>' else '<'}{width}" for each, width in zip(headings, widths, strict=True)
    ]
    lines = ("  ".join(map(format, row, layouts)).rstrip() for row in rows)
    can_be_bold = sys.stdout.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    print(typer.style(next(lines), bold=True) if can_be_bold else next(lines))
    for line in lines:
        print(line)


def _print_wrapped(headings: Sequence[str], rows: Iterable[Sequence[str]], giving: Collection[str]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    for heading in headings:
        name = heading.lstrip(">")
        table.add_column(
            name, justify="left" if name == heading else "right", no_wrap=name not in giving, overflow="fold"
        )
    for row in rows:
        table.add_row(*map(Text, row))  # Text, so that nothing is read as markup.
    Console(highlight=False).print(table)


def print_note(text: str) -> None:
    """A line under a table."""
    print(textwrap.fill(printable(text), 80, subsequent_indent="    "))


def hanging(head: str, text: str) -> str:
    """Within 80 columns, beside a heading. No word is broken, so that a command can be copied."""
    wrapper = textwrap.TextWrapper(80, head, " " * len(head), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(printable(text))


def usd(amount: str | None) -> str:
    return "-" if amount is None else short_usd(read_usd(amount))


def rounded_usd(amount: str | None) -> str:
    """To a tenth of a cent, or a cent from ten dollars up. A ~ in front shows that digits were dropped."""
    exact = usd(amount)
    short = exact[: exact.index(".") + (4 if len(amount) <= 8 else 3)] if amount else exact
    return exact if short == exact else f"~{short}"


def age(age_s: int) -> str:
    unit_s, unit = next(u for u in ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s")) if u[0] <= max(age_s, 1))
    return f"{age_s // unit_s}{unit}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def _safe(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
