"""The seller's side of copying a job's files: results and checkpoints out, and inputs in."""

import os
from contextlib import suppress
from pathlib import Path

import trio

from gpumarket.jobs.checkpoint import send_snapshot
from gpumarket.jobs.folder import Folder, fills
from gpumarket.jobs.receiving import Receiver
from gpumarket.jobs.sending import send
from gpumarket.jobs.takeover import Takeover
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.jobs.wire import Wire
from gpumarket.lease.jobs.job import FOLDERS
from gpumarket.ports.machine import FileRequest
from gpumarket.ports.network import Stream
from gpumarket.records.errors import CannotDo


class FileService:
    """A job has one upload at a time, so that two cannot both find room. A new one takes over from a broken one."""

    def __init__(self) -> None:
        self._uploads = Takeover()

    async def serve(self, job_folder: Path, request: FileRequest, stream: Stream) -> None:
        wire = Wire(stream)
        with naming_the_file():
            if request.op == "get":
                await send(wire, Folder(job_folder, request.place), Progress())
            elif request.op == "checkpoint":
                await send_snapshot(wire, job_folder, request.unless, is_over=request.is_over)
            else:
                await self._take(wire, job_folder, request)

    async def _take(self, wire: Wire, job_folder: Path, request: FileRequest) -> None:
        limit = request.disk_mb * 2**20
        with self._uploads.of(job_folder):
            if await trio.to_thread.run_sync(fills, [job_folder / name for name in FOLDERS], limit):
                raise CannotDo("too_large", f"the job has filled its {request.disk_mb} MiB of disk.")
            folder = Folder(job_folder, request.place)
            folder.owner = job_user(job_folder / request.place[0])
            await Receiver(wire, folder, Progress(), limit).run(request.name)


def job_user(top: Path) -> tuple[int, int] | None:
    """A job's user owns its folders once it has started, and could not read a file of mode 0600 that stayed ours."""
    with suppress(FileNotFoundError):
        if (found := top.lstat()).st_uid != os.geteuid():
            return found.st_uid, found.st_gid
    return None
