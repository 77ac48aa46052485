"""Finding the whole checkpoints in a job's /checkpoint, which an unmodified trainer writes in place, file by file."""

import hashlib
import os
import re
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from gpumarket.jobs.folder import STOPPED, TORN, Entry, Folder, Parts, stays_inside
from gpumarket.jobs.transfer import naming_the_file, paced, shown
from gpumarket.records.errors import CannotDo

MAX_ENTRIES = 100_000

_SAVE = re.compile(r"(.*(?:checkpoint|ckpt|step|epoch|iter)\D{0,6}|)([0-9]{1,18})", re.IGNORECASE)
_ARCHIVES = (".pt", ".pth", ".ckpt", ".bin")
_TRAINER_STATE = "trainer_state.json"  # The last file that Hugging Face's Trainer writes in a save.
_FIRST_SAVE_QUIET_NS = 10 * 10**9
_QUIET_NS, _WAIT_FOR_QUIET_S = 5 * 10**8, 2


class Frozen(NamedTuple):
    folder: Folder
    listing: list[Entry]
    state: str
    core: str  # A digest like `state`, without the logs.

    def is_unchanged(self) -> bool:
        """A file that the job rewrites in place changes here too."""
        return all(self.folder.find(entry.path) == entry for entry in _but_logs(self.listing) if entry.size)


@asynccontextmanager
async def frozen(job_folder: Path, unless: str | None, *, is_over: bool) -> AsyncIterator[Frozen | None]:
    """Hard links to the complete saves, which stay while the job renames and deletes. None if there is no new one."""
    live = Folder(job_folder, ("checkpoint",))
    with naming_the_file():
        everything = await _list(live)
        unfinished = await _unfinished(job_folder, everything, is_over=is_over)
        listing = _without(everything, unfinished or ())
        if (
            unfinished is None
            or (digest := _digest(listing)) == unless
            or not _is_a_checkpoint(listing, unfinished)
        ):
            yield None
            return
        with tempfile.TemporaryDirectory(prefix="snapshot-", dir=job_folder) as place:
            copy = Folder(Path(place), ("checkpoint",))
            async for entry in paced(listing):
                _copy(live, copy, entry)
            # Asked again, since a writer that is stopped meanwhile no longer has its file open.
            again = await _unfinished(job_folder, everything := await _list(live), is_over=is_over)
            if again is None or _but_logs(_without(everything, again)) != _but_logs(listing):
                raise CannotDo("changed", "it is being written.")
            yield Frozen(copy, listing, digest, _digest(_but_logs(listing)))


async def wait_for_quiet(job_folder: Path) -> None:
    """Between two files of one save, none is open. A job that never pauses is not waited for long."""
    with trio.move_on_after(_WAIT_FOR_QUIET_S), naming_the_file():
        while True:
            listing = _but_logs(await _list(Folder(job_folder, ("checkpoint",))))
            if abs(time.time_ns() - max(entry.mtime_ns for entry in listing)) > _QUIET_NS:
                return
            await trio.sleep(_QUIET_NS / 4e9)


async def _unfinished(job_folder: Path, listing: list[Entry], *, is_over: bool) -> set[Parts] | None:
    """The folders of saves that are not whole. None if the job was stopped while it wrote anywhere else."""
    live, now_ns = Folder(job_folder, ("checkpoint",)), time.time_ns()
    files = [entry for entry in _but_logs(listing) if entry.kind == "file"]
    open_now = [entry async for entry in paced(files) if live.is_being_written(entry, now_ns)]
    if is_over and not (job_folder / STOPPED).exists() and not (job_folder / TORN).exists():
        return set()  # It has completed.
    newest = max(files, key=lambda entry: entry.mtime_ns, default=None)
    open_now += [newest] if newest and _is_cut_short(live, newest) else []
    if stray := next((entry for entry in open_now if not _save_of(entry.path)), None):
        if is_over:
            return None
        raise CannotDo("changed", f"{shown(stray)} is being written.")
    torn = {entry.path for entry in open_now}
    with suppress(FileNotFoundError):
        if not (noted := os.fsdecode((job_folder / TORN).read_bytes()).split("\0")[1:]):
            return None
        torn |= {tuple(path.split("/")) for path in noted} & {entry.path for entry in files}
    with suppress(FileNotFoundError):
        now_ns = (job_folder / STOPPED).stat().st_mtime_ns
    saves = {_save_of(path) for path in torn}
    return None if () in saves else saves | _incomplete(listing, now_ns)


def _incomplete(listing: list[Entry], now_ns: int) -> set[Parts]:
    """The saves that lack files. The newest of each series is compared with the one before it."""
    series: dict[Parts, list[tuple[int, Parts]]] = defaultdict(list)
    held: dict[Parts, list[Entry]] = defaultdict(list)
    for entry in _but_logs(listing):
        if entry.kind == "folder" and entry.path and _save_of((*entry.path, "")) == entry.path:
            series[_series_of(entry.path)].append((int(re.findall("[0-9]+", entry.path[-1])[-1]), entry.path))
        elif entry.kind == "file":
            held[_save_of(entry.path)].append(entry)

    def names(save: Parts) -> list[str]:
        return sorted(re.sub("[0-9]+", "N", "/".join(each.path[len(save) :])) for each in held[save])

    found = set()
    for name, saves in series.items():
        *before, newest = (path for _, path in sorted(saves)[-2:])
        has = names(newest)
        if before and len(has) < len(had := names(before[0])):
            if not {*had} <= {*has} or _TRAINER_STATE not in has:
                found.add(newest)
        elif not has:
            found.add(newest)
        elif name[-1] == "checkpoint-" and _TRAINER_STATE not in has:
            is_a_trainers = not before or _TRAINER_STATE in had
            quiet_ns = now_ns - max(each.mtime_ns for each in held[newest])
            if is_a_trainers and (before or 0 <= quiet_ns < _FIRST_SAVE_QUIET_NS):
                found.add(newest)
    return found


def _is_a_checkpoint(listing: list[Entry], unfinished: Collection[Parts]) -> bool:
    """A job may delete its old one before it writes the next."""
    files = [entry for entry in listing if entry.kind == "file"]
    left = {_series_of(save) for entry in files if (save := _save_of(entry.path))}
    return bool(files) and all(_series_of(save) in left for save in unfinished)


def _save_of(path: Parts) -> Parts:
    """The folder with a step's number, such as checkpoint-500, that this is in. Empty if there is none."""
    return next((path[: at + 1] for at, step in enumerate(path[:-1]) if _SAVE.fullmatch(step)), ())


def _series_of(save: Parts) -> Parts:
    return *save[:-1], re.sub("[0-9]+", "", save[-1])


def _is_cut_short(folder: Folder, entry: Entry) -> bool:
    """torch.save writes a zip file, whose table of contents comes last."""
    if not entry.path[-1].endswith(_ARCHIVES):
        return False
    with suppress(FileNotFoundError), folder.open(entry.path) as file:
        return file.read(4) == b"PK\3\4" and not zipfile.is_zipfile(file)
    return False


def _copy(live: Folder, copy: Folder, entry: Entry) -> None:
    if entry.kind == "file":
        return live.link_to(copy, entry.path)
    with copy.parent(entry.path, create=True) as (fd, name):
        if entry.kind == "folder":
            os.mkdir(name, entry.mode, dir_fd=fd)
        elif entry.kind == "link" and stays_inside(entry):
            os.symlink(entry.target, name, dir_fd=fd)
    return None


def _without(listing: list[Entry], folders: Collection[Parts]) -> list[Entry]:
    return [entry for entry in listing if _save_of((*entry.path, "")) not in folders] if folders else listing


def _but_logs(listing: list[Entry]) -> list[Entry]:
    return [entry for entry in listing if not entry.is_log]


def _digest(listing: list[Entry]) -> str:
    return hashlib.sha256(repr([entry for entry in listing if entry.kind != "folder"]).encode()).hexdigest()


async def _list(folder: Folder) -> list[Entry]:
    listing = []
    async for entry in paced(folder.walk()):
        listing.append(entry)
        if len(listing) > MAX_ENTRIES:
            raise CannotDo("too_large", f"a checkpoint may have {MAX_ENTRIES} files.")
    return listing
