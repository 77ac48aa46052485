"""What a command prints. Results go to standard output and advice to standard error, always as plain text."""

import sys
import textwrap
from collections.abc import Iterable, Sequence

from gpumarket.records.errors import printable
from gpumarket.records.jsontext import dump_json
from gpumarket.records.money import read_usd, short_usd


def print_json(value: object) -> None:
    print(dump_json(value, indent=2, ascii_only=True))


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


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, wrapping: str = "") -> None:
    """A heading that starts with ">" is set to the right. Only the column named `wrapping` ever gives way."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold")
    for heading in headings:
        name = heading.lstrip(">")
        table.add_column(
            name, justify="left" if name == heading else "right", no_wrap=name != wrapping, overflow="fold"
        )
    for row in rows:
        # Text, so that nothing is read as markup.
        table.add_row(*(Text(printable(str(cell))) for cell in row))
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


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def _safe(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
