"""Sockets inside a job's network. That is only a loopback, and the interface of its group if it has one."""

import json
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from gpumarket.lease.jobs.group import INTERFACE, NETMASK
from gpumarket.machine import netns
from gpumarket.machine.podman import error_text
from gpumarket.machine.tun import MTU, Tun
from gpumarket.records.errors import CannotDo

PROXY_PORT = 3128

_MOST_AT_ONCE = 64


class Loopback:
    """A file in the job's folder names its network namespace, so that a node that has restarted finds it again."""

    def __init__(self, job_folder: Path) -> None:
        self._file = job_folder / "network"
        # Making one takes a process. So a job that is connected to often gets more and more at a time.
        self._spares: dict[int, list[socket.socket]] = {socket.AF_INET: [], socket.AF_INET6: []}
        self._next_count = 1
        self._making = trio.Lock()

    def close(self) -> None:
        for spares in self._spares.values():
            while spares:
                spares.pop().close()

    def note(self, pid: int, container_id: str, *, has_egress: bool, address: str | None = None) -> None:
        inode = Path(f"/proc/{pid}/ns/net").stat().st_ino
        noted = {"pid": pid, "inode": inode, "egress": has_egress, "container": container_id}
        self._file.write_text(json.dumps(noted | {"address": address}))

    def container_id(self) -> str:
        return str(self._noted()["container"])

    def pid(self) -> int:
        return int(self._noted()["pid"])

    def has_egress(self) -> bool:
        return bool(self._noted()["egress"])

    async def connect(self, port: int) -> trio.SocketStream:
        for family, host in self._hosts():
            with suppress(OSError), trio.socket.from_stdlib_socket(await self._socket(family)) as made:
                await made.connect((host, port))
                return trio.SocketStream(made.dup())
        raise CannotDo("no_port", f"nothing in the job listens on port {port}.")

    async def listen(self, port: int, host: str = "") -> socket.socket:
        listener = await self._socket(socket.AF_INET)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen(128)
        return listener

    async def listen_as_proxy(self) -> socket.socket:
        return await self.listen(PROXY_PORT, "127.0.0.1")

    async def interface(self) -> Tun:
        """It is made if the job has none yet."""
        (fd,) = await self._inside(1, "interface", INTERFACE, self._noted()["address"], NETMASK, MTU)
        return Tun(fd)

    def _hosts(self) -> Iterator[tuple[int, str]]:
        yield from ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
        with suppress(OSError, ValueError):
            if address := self._noted().get("address"):  # Ray and Dask listen only there.
                yield socket.AF_INET, address

    async def _socket(self, family: int) -> socket.socket:
        async with self._making:
            if not self._spares[family]:
                self._spares[family] += await self._make(family, self._next_count)
                self._next_count = min(2 * self._next_count, _MOST_AT_ONCE)
            return self._spares[family].pop()

    async def _make(self, family: int, count: int) -> list[socket.socket]:
        return [socket.socket(fileno=fd) for fd in await self._inside(count, "sockets", int(family), count)]

    async def _inside(self, count: int, *what: object) -> list[int]:
        noted = self._noted()
        arguments = map(str, (noted["pid"], noted["inode"], *what))
        command = [sys.executable, "-I", "-S", netns.__file__, *arguments]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            done = await trio.run_process(command, stdin=theirs, capture_stderr=True, check=False)
            if done.returncode:
                raise OSError(0, error_text(done.stderr) or "the job's network cannot be entered")
            made = socket.recv_fds(ours, 1, count)[1]
        if not made:
            raise OSError(0, "this node has too many open files")
        for fd in made:
            os.set_inheritable(fd, False)
        return made

    def _noted(self) -> Any:
        return json.loads(self._file.read_bytes())
