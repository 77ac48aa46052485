"""A batch's folder of results, which is also the record of how far it has got.

Task N is done if `N` is there. A result gets that name in one step, once all of it is on the disk.
"""

import json
import os
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import count, zip_longest
from pathlib import Path

from gpumarket.jobs.folder import ENTRY_BYTES
from gpumarket.jobs.receiving import sync_file_system
from gpumarket.jobs.tasks.items import Item, as_items, files_in, lines_in, require_few
from gpumarket.lease.pool import Tally
from gpumarket.records.errors import BadInput, printable, quoted, within

NOTES = ".gpumarket"

_MOST_SYNCED_ONE_BY_ONE = 32


class ResultFolder:
    """Its calls block, and raise `OSError`."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._list = top / NOTES / "items.jsonl"
        self._failed, self._failed_before = top / NOTES / "failed", top / NOTES / "failed-before"
        self._partial = top / NOTES / "partial"
        self._drafts = count()

    def begin(self, source: Path | Iterable[str]) -> Tally:
        """Numbers the items, and gives those that failed earlier another chance. If it refuses, nothing changes."""
        self._failed_before.mkdir(parents=True, exist_ok=True)
        hidden, draft = 0, self._list.with_suffix(".draft")
        if not isinstance(source, Path):
            items: Iterable[Item | None] = as_items(source)
        elif source.is_dir():
            names, hidden = files_in(source, self._top)
            items = self._in_their_old_places(names)
        else:
            items = lines_in(source)
        try:
            with draft.open("w") as file:
                file.writelines(self._merged(items))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._list)
        finally:
            draft.unlink(missing_ok=True)
        for log in self._failed.glob("*.log"):
            log.replace(self._failed_before / log.name)
        tally = self.survey()[0]
        return tally._replace(done_before=tally.done, hidden=hidden)

    def survey(self) -> tuple[Tally, bytearray]:
        """How it stands, and for each number whether that task is still to be done."""
        shutil.rmtree(self._partial, ignore_errors=True)
        total = done = failed = 0
        is_due = bytearray()
        with self._list.open("rb") as file:
            for number, line in enumerate(file):
                is_listed = not _read(line)[1]
                is_done = is_listed and self.has(number)
                has_failed = is_listed and not is_done and self.log_of(number).exists()
                total, done, failed = total + is_listed, done + is_done, failed + has_failed
                is_due.append(is_listed and not (is_done or has_failed))
        return Tally(total, done, failed=failed), is_due

    def due(self, is_due: bytearray) -> Generator[tuple[int, Item], None, None]:
        with self._list.open("rb") as file:
            for number, (line, wanted) in enumerate(zip(file, is_due, strict=False)):
                if wanted:
                    yield number, _read(line)[0]

    def has(self, number: int) -> bool:
        return os.path.lexists(f"{self._top}/{number}")

    def new_draft(self) -> Path:
        (draft := self._partial / str(next(self._drafts))).mkdir(parents=True)
        return draft

    def keep(self, number: int, draft: Path) -> None:
        """Unless that task has a result already."""
        if not self.has(number):
            draft.rename(self._top / str(number))
        for logs in (self._failed, self._failed_before):
            (logs / f"{number}.log").unlink(missing_ok=True)

    def note_failure(self, number: int, text: bytes) -> bool:
        """Returns whether this is the first batch in which the task has failed."""
        self._failed.mkdir(parents=True, exist_ok=True)
        self.log_of(number).write_bytes(text)
        with suppress(FileNotFoundError):
            (self._failed_before / f"{number}.log").unlink()
            return False
        return True

    def log_of(self, number: int) -> Path:
        return self._failed / f"{number}.log"

    def tidy(self) -> None:
        shutil.rmtree(self._partial, ignore_errors=True)
        with suppress(OSError):
            self._failed_before.rmdir()

    def _earlier(self) -> Iterator[Item]:
        with suppress(FileNotFoundError), self._list.open("rb") as file:
            yield from (_read(line)[0] for line in file)

    def _in_their_old_places(self, names: list[str]) -> Iterator[Item | None]:
        """So a file that is added does not renumber the others. None stands for one that is gone."""
        left = dict.fromkeys(names, True)
        for old in self._earlier():
            if old.is_file:
                yield old if left.pop(old.text, False) else None
        yield from (Item(name, True) for name in left)

    def _merged(self, items: Iterable[Item | None]) -> Iterator[str]:
        for number, (new, old) in enumerate(zip_longest(items, self._earlier())):
            require_few(number + 1)
            if new and old and new != old and self.has(number):
                raise BadInput(
                    f"task {number} is now {quoted(new.text)}, but {printable(self._top.name)}/{number} is the "
                    f"result of {quoted(old.text)}. Add new lines at the end, or give another --out."
                )
            text, is_file = new or old or Item("")
            yield json.dumps(
                {"task": number, "file" if is_file else "line": text, **({} if new else {"gone": True})}
            )
            yield "\n"


def sync_draft(draft: Path) -> int:
    """Returns the room that it takes."""
    paths = [Path(folder, name) for folder, _, names in os.walk(draft) for name in (*names, ".")]
    few = len(paths) <= _MOST_SYNCED_ONE_BY_ONE
    for path in paths if few else [draft]:
        if not path.is_symlink():
            fd = os.open(path, os.O_RDONLY)
            try:
                os.fsync(fd) if few else sync_file_system(fd)
            finally:
                os.close(fd)
    return sum(max(ENTRY_BYTES, path.lstat().st_size) for path in paths)


def _read(line: bytes) -> tuple[Item, bool]:
    """An item, and whether it is gone from the list."""
    with within(f"{NOTES}/items.jsonl"):
        try:
            entry = json.loads(line)
            return Item(str(entry["file" if "file" in entry else "line"]), "file" in entry), "gone" in entry
        except (ValueError, LookupError, TypeError):
            raise BadInput(
                "it is damaged. Delete it, and give the items in the order that they had."
            ) from None
