"""A process that copies jobs' files for the node.

A job's files belong to the job's users, and may have any mode. A node without root cannot read them, but a
process in podman's user namespace can. Each copy has a socket of its own, over which the node passes the frames of
the buyer's stream. The worker ends when it has been idle for a while, or the node has let go of it.
"""

import json
import logging
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from gpumarket.jobs.buyer_caches import BuyerCaches
from gpumarket.jobs.file_service import FileService
from gpumarket.jobs.tasks.service import TaskService
from gpumarket.jobs.tree_service import TreeService
from gpumarket.jobs.wire import Wire
from gpumarket.machine.podman import over_all_users
from gpumarket.ports.machine import FileRequest, TaskRequest, TreeRequest
from gpumarket.ports.network import NoAnswer, Stream
from gpumarket.records.errors import BadInput, CannotDo

log = logging.getLogger(__name__)

_IDLE_S = 300


class FileWorker:
    """The node's end. It starts the worker when a copy needs one."""

    def __init__(self, caches: Path, jobs: Path, cache_bytes: int) -> None:
        self._arguments = [str(caches), str(jobs), str(cache_bytes)]
        self._control: socket.socket | None = None

    def retire(self) -> None:
        """The next copy starts another, which sees the subuid ranges as they are then."""
        if self._control:
            self._control.close()
        self._control = None

    async def ask(self, op: str, about: str = "") -> Any:
        """Has the worker retire a job's folders, or trim, clear or list the caches."""
        ours, theirs = socket.socketpair()
        with _LocalStream(ours) as worker, suppress(NoAnswer):
            with theirs:
                self._hand_over(theirs)
            await worker.send(json.dumps([about, op]).encode())
            return (await Wire(worker).hear()).raw["answer"]
        raise CannotDo("sandbox", "the process that keeps the cache failed. See node.log.")

    async def serve(
        self, folder: Path, request: FileRequest | TreeRequest | TaskRequest, buyer: Stream
    ) -> None:
        async def pass_on() -> None:
            with suppress(NoAnswer):
                while True:
                    frame = await buyer.receive()
                    with suppress(NoAnswer):  # What it said before it hung up is still to be read.
                        await worker.send(frame)
            nursery.cancel_scope.cancel()

        ours, theirs = socket.socketpair()
        with _LocalStream(ours) as worker, suppress(NoAnswer):
            with theirs:
                self._hand_over(theirs)
            await worker.send(json.dumps([str(folder), *request]).encode())
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pass_on)
                with suppress(NoAnswer):
                    while True:
                        await buyer.send(await worker.receive())
                nursery.cancel_scope.cancel()

    def _hand_over(self, end: socket.socket) -> None:
        if self._control:
            with suppress(OSError):
                socket.send_fds(self._control, [b"."], [end.fileno()])
                return
            self.retire()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(False)
        with theirs:
            socket.send_fds(self._control, [b"."], [end.fileno()])
            command = over_all_users(sys.executable, "-P", "-m", __name__, *self._arguments)
            subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, start_new_session=True
            )


class _LocalStream:
    """Frames over a Unix socket, each after its length."""

    def __init__(self, end: socket.socket) -> None:
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(end))

    def __enter__(self) -> "_LocalStream":
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.socket.close()

    async def send(self, data: bytes) -> None:
        try:
            await self._stream.send_all(len(data).to_bytes(4) + data)
        except trio.BrokenResourceError:
            raise NoAnswer("it hung up") from None

    async def receive(self) -> bytes:
        return await self._exactly(int.from_bytes(await self._exactly(4)))

    async def _exactly(self, size: int) -> bytes:
        data = bytearray()
        with suppress(trio.BrokenResourceError):
            while len(data) < size and (more := await self._stream.receive_some(size - len(data))):
                data += more
        if len(data) < size:
            raise NoAnswer("it hung up")
        return bytes(data)


async def _do(trees: TreeService, op: str, about: str) -> object:
    if op == "retire":
        await trees.retire(Path(about))
    elif op == "trim":
        await trees.caches.trim()
    elif op == "clear":
        await trees.caches.clear(about)
    return trees.caches.uses() if op == "list" else None


async def _work(caches: str, jobs: str, cache_bytes: str) -> None:
    async def copy(fd: int) -> None:
        with _LocalStream(socket.socket(fileno=fd)) as stream, suppress(NoAnswer):
            about, op, *rest = json.loads(await stream.receive())
            try:
                if not rest:
                    await Wire(stream).tell(answer=await _do(trees, op, about))
                elif op in ("take", "give"):
                    await trees.serve(Path(about), TreeRequest(op, *rest), Wire(stream))
                elif op == "tasks":
                    await tasks.serve(Path(about), TaskRequest(op, *rest), Wire(stream))
                else:
                    await service.serve(Path(about), FileRequest(op, tuple(rest[0]), *rest[1:]), stream)
            except (BadInput, CannotDo) as error:
                await Wire(stream).refuse(error)
            except NoAnswer:
                pass
            except Exception:  # Other jobs' copies go on.
                log.exception("a copy failed")

    os.umask(0o022)  # Any of a job's users may read its inputs. The node's home keeps the host's users out.
    service, tasks, control = FileService(), TaskService(), socket.socket(fileno=0)
    trees = TreeService(BuyerCaches(Path(caches), Path(jobs), int(cache_bytes)))
    async with trio.open_nursery() as nursery:
        while True:
            with trio.move_on_after(_IDLE_S) as idle:
                await trio.lowlevel.wait_readable(0)
            if idle.cancelled_caught:
                if not nursery.child_tasks:  # What was handed over until now is still served.
                    control.shutdown(socket.SHUT_RD)
                continue
            if not (fds := socket.recv_fds(control, 1, 1)[1]):
                return
            nursery.start_soon(copy, fds[0])


if __name__ == "__main__":
    trio.run(_work, *sys.argv[1:])
