"""Whole copies of a job's /checkpoint: a snapshot at the seller, and its generations at the buyer."""

import hashlib
import shutil
import tempfile
import time
from pathlib import Path

import trio

from gpumarket.jobs.folder import TORN, Entry, Folder, Parts
from gpumarket.jobs.receiving import Receiver
from gpumarket.jobs.sending import send
from gpumarket.jobs.transfer import Progress, naming_the_file, paced, shown
from gpumarket.jobs.wire import Wire
from gpumarket.records.errors import CannotDo

MAX_ENTRIES = 100_000


async def send_snapshot(wire: Wire, job_folder: Path, unless: str | None) -> None:
    """Sends the folder as it was at one moment at which nothing in it was being written.

    Hard links keep that state while the job renames and deletes. A file that it rewrites in place fails the copy."""
    live = Folder(job_folder, ("checkpoint",))
    with naming_the_file():
        listing = await _list(live)
        state = hashlib.sha256(repr(listing).encode()).hexdigest()
        # Empty folders are no checkpoint: a job may delete its old one before it writes the next.
        if state == unless or not any(entry.kind == "file" for entry in listing):
            await wire.tell()
            return
        with tempfile.TemporaryDirectory(prefix="snapshot-", dir=job_folder) as place:
            snapshot = Folder(Path(place), ("checkpoint",))
            async for entry in paced(listing):
                if live.is_being_written(entry, time.time_ns()):
                    raise CannotDo("changed", f"{shown(entry)} is being written.")
                if entry.kind == "file":
                    live.link_to(snapshot, entry.path)
            if _but_logs(await _list(live)) != _but_logs(listing):
                raise CannotDo("changed", "it is being written.")
            if (job_folder / TORN).exists():  # Looked for last, since it is made before a writer is stopped.
                await wire.tell()
                return
            await wire.tell(state=state)
            await send(wire, snapshot, Progress(), listing)


def _but_logs(listing: list[Entry]) -> list[Entry]:
    return [entry for entry in listing if not entry.is_log]


async def _list(folder: Folder) -> list[Entry]:
    listing = []
    async for entry in paced(folder.walk()):
        listing.append(entry)
        if len(listing) > MAX_ENTRIES:
            raise CannotDo("too_large", f"a checkpoint may have {MAX_ENTRIES} files.")
    return listing


class Checkpoints:
    """Numbered folders, of which the highest is the last whole copy. The next one is built beside it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.state: str | None = None  # What the seller called the last whole copy.

    def latest(self) -> Path | None:
        return max(self._folder.glob("[0-9]*"), key=lambda path: int(path.name), default=None)

    async def receive(self, wire: Wire, limit: int) -> bool:
        """Whether there was a new one. If this is cut short, the last copy stays, and the next call resumes."""
        head = await wire.hear()
        if "state" not in head:
            return False
        old, new = self.latest(), Folder(self._folder, ("next",))
        receiver = Receiver(wire, new, Progress(), limit, Folder.at(old) if old else None)
        receiver.paths = paths = set[Parts]()
        try:
            await receiver.run(durably=True)
        except CannotDo as error:
            if error.code == "file":  # What an earlier try left may be in the way.
                await remove_tree(self._folder / "next")
            raise
        with naming_the_file():
            for entry in reversed([entry async for entry in paced(new.walk()) if entry.path not in paths]):
                if entry.kind == "folder":
                    await remove_tree(self._folder.joinpath("next", *entry.path))
                else:
                    new.remove(entry)
            (self._folder / "next").rename(self._folder / str(int(old.name) + 1 if old else 1))
        self.state = head.text("state")
        if old:
            await remove_tree(old)
        return True


async def remove_tree(path: Path) -> None:
    if path.exists():
        await trio.to_thread.run_sync(shutil.rmtree, path, True)
