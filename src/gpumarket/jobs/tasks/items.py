"""A batch's items, as its user gives them: the lines of a file, or the files of a folder."""

import io
import json
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpumarket.lease.jobs.tasks import MAX_ITEM_BYTES
from gpumarket.records.errors import BadInput

MAX_ITEMS = 1_000_000
MAX_LIST_BYTES = 2**30


class Item(NamedTuple):
    text: str  # The line, or the file's path within its folder.
    is_file: bool = False


def lines_in(path: Path) -> Iterator[Item]:
    """In UTF-8, UTF-16 or UTF-32, with any line ends."""
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_LIST_BYTES:
            raise BadInput(f"it is larger than {MAX_LIST_BYTES // 2**30} GiB. Split it.")
        text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
        try:
            yield from as_items(
                line.removesuffix("\n") for line in iter(partial(text.readline, MAX_ITEM_BYTES + 1), "")
            )
        except UnicodeError:
            raise BadInput("it is not text. Save it as UTF-8.") from None


def as_items(lines: Iterable[str]) -> Iterator[Item]:
    """Blank lines are skipped. Any other is taken as it is."""
    for number, line in enumerate(lines, 1):
        try:
            size = len(line.encode())
        except UnicodeError:
            raise BadInput(f"line {number} is not UTF-8 text. Save the file as UTF-8.") from None
        if "\0" in line:
            raise BadInput(f"line {number} has a NUL. For a task for each file, give their folder.")
        if size > MAX_ITEM_BYTES:
            raise BadInput(
                f"line {number} has more than {MAX_ITEM_BYTES} bytes. Give such items as files in a folder."
            )
        if line.strip():
            yield Item(line)


def files_in(top: Path, skipped: Path) -> tuple[list[str], int]:
    """Those at any depth, in order of path, and how many names were passed over for beginning with a dot."""

    def fail(error: OSError) -> None:
        raise error

    found, hidden, skipped = list[str](), 0, skipped.resolve()
    for folder, inner, names in os.walk(top := top.resolve(), onerror=fail):
        hidden += sum(name.startswith(".") for name in (*inner, *names))
        inner[:] = [name for name in inner if not name.startswith(".") and Path(folder, name) != skipped]
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        found += [str(path.relative_to(top)) for path in paths if path.is_file()]
        require_few(len(found))
    return sorted(found, key=lambda path: path.split("/")), hidden


def require_few(count: int) -> None:
    if count > MAX_ITEMS:
        raise BadInput(f"a batch may have {MAX_ITEMS} items. Split it.")
