"""What the two halves of a transfer share."""

import hashlib
import os
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO

import trio

from gpumarket.jobs.folder import Entry
from gpumarket.records.errors import CannotDo, printable

MAX_BATCH = 256
MAX_LEFT_OUT = 10  # How many of the files that are left out get named.


@dataclass
class Progress:
    total: int = 0
    done: int = 0
    moved: int = 0  # The part of `done` that was not there before.
    files: int = 0
    left_out: list[str] = field(default_factory=list)  # Special files, and links that lead outside.

    def leave_out(self, entry: Entry) -> None:
        if len(self.left_out) < MAX_LEFT_OUT:
            self.left_out.append(shown(entry))


async def paced(entries: Iterable[Entry]) -> AsyncIterator[Entry]:
    """It lets other tasks run now and then, so that a long walk delays no voucher."""
    for number, entry in enumerate(entries):
        if number % 256 == 255:
            await trio.lowlevel.checkpoint()
        yield entry


async def digest_of_start(file: BinaryIO, length: int) -> "hashlib._Hash":
    digest = hashlib.sha256()
    while length > 0 and (data := file.read(min(length, 2**20))):
        digest.update(data)
        length -= len(data)
        await trio.lowlevel.checkpoint()
    return digest


@contextmanager
def naming_the_file() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = printable(os.path.basename(os.fsdecode(error.filename or "")))  # noqa: PTH119
        code = "not_found" if isinstance(error, FileNotFoundError) else "file"
        raise CannotDo(code, f"{name or 'a file'}: {(error.strerror or '').lower()}.") from None


def kinds_differ(entry: Entry) -> CannotDo:
    return CannotDo("file", f"{shown(entry)} is a folder on one side, and not on the other.")


def shown(entry: Entry) -> str:
    return printable("/".join(entry.path))[:200] or "the file"
