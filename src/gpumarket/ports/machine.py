"""The seller's machine: where jobs run. A job is named by its lease's id."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import trio

from gpumarket.lease.jobs.job import JobSpec
from gpumarket.market.offers.images import Image
from gpumarket.ports.network import Stream


class Allotment(NamedTuple):
    """All that a job is given."""

    devices: tuple[str, ...]
    vcpu: int
    ram_mb: int
    disk_mb: int


class Exit(NamedTuple):
    code: int | None
    # "memory", "disk", "stopped" at its deadline, or "lost" with the machine. None if it ended by itself.
    cause: str | None = None
    torn: bool = False  # Nobody knows what it was writing to its checkpoint when it ended.


class FileRequest(NamedTuple):
    op: str  # get, put or checkpoint.
    place: tuple[str, ...] = ()  # Its first step is in, out or checkpoint.
    name: str | None = None  # Of a single file that is put into a folder.
    unless: str | None = None  # The state of the checkpoint that the buyer has.
    disk_mb: int = 0
    is_over: bool = False  # Whether the job has ended.


class TreeRequest(NamedTuple):
    op: str  # take or give.
    name: str  # Of the job's folder.
    buyer: str  # Whose cache to use, as the digits of its key. Empty to keep nothing.
    slot: str  # What the buyer calls this folder from job to job.
    limit: int  # Bytes, for all of the job's trees.
    unless: str | None = None  # What the buyer has.
    is_over: bool = False


class TaskRequest(NamedTuple):
    op: str  # tasks.
    slots: int
    timeout_ms: int | None
    limit: int  # Bytes, for all of the items that wait or run.


class CacheUse(NamedTuple):
    buyer: str  # The digits of its key.
    size: int
    used_ms: int | None
    image_bytes: int = 0


class Pulled(NamedTuple):
    """Bytes of an image so far."""

    fetched: int = 0
    unpacked: int = 0
    total: int | None = None  # To fetch, with the layers that the seller has already.


class Shell(Protocol):
    """A further command inside a job."""

    outputs: Sequence[trio.abc.ReceiveStream]  # Its standard output and error, or its terminal.

    async def write(self, data: bytes) -> None:
        """Empty data closes its input."""

    def resize(self, rows: int, columns: int) -> None: ...

    async def wait(self) -> int: ...


class Interface(Protocol):
    """A job's side of its group's network. What the job wrote still comes after it has exited."""

    async def receive(self) -> list[bytes]:
        """The next IP packets that the job sends, or none once the interface is gone."""

    def send(self, packet: bytes) -> None:
        """To the job. It must have passed `may_pass`."""

    def close(self) -> None: ...


class Sandbox(Protocol):
    """Whatever fails raises `CannotDo`, with a job's `Cause` as its code."""

    def share(self, cards: int) -> tuple[int, int]:
        """The processors and MiB to give with each of so many cards, where an offer does not say."""

    def check_devices(self, devices: Sequence[str]) -> None:
        """Raises `BadInput` if two of these names give the same card."""

    async def obstacle(self, devices: Sequence[str]) -> str | None:
        """Why no job may run on these devices. None only if a trial has shown that every limit holds."""

    def limitation(self, devices: Sequence[str]) -> str | None:
        """Why jobs on these devices get no capabilities, if their last trial showed that."""

    def no_network(self, devices: Sequence[str]) -> str | None:
        """Why jobs on these devices can get no group's network, if their last trial showed that."""

    def is_in_doubt(self, devices: Sequence[str]) -> bool:
        """Whether something speaks against the last trial of these devices, such as a start that has failed."""

    async def sweep(self, keep: Collection[str]) -> None:
        """Remove this node's containers and files, other than those of these jobs."""

    def folder(self, job: str) -> Path:
        """It holds the job's `in`, `out`, `checkpoint` and `log`, and is made if it is missing."""

    async def copy(self, job: str, request: FileRequest | TreeRequest | TaskRequest, buyer: Stream) -> None:
        """Serves one transfer, whatever owners and modes the job has given its files."""

    async def pull(
        self, job: str, image: Image, registries: Sequence[str], on_bytes: Callable[[Pulled], None]
    ) -> str:
        """Returns the image's id. `registries` are the private ones that it may come from."""

    async def own_image(self, job: str, key: str) -> str | None:
        """The id of the one that `load` or `commit` has kept under this key, which begins with its buyer's."""

    async def load(self, job: str, key: str, on_bytes: Callable[[int], None]) -> str:
        """Stores the image that the job's buyer has sent, and returns its id."""

    async def commit(self, job: str, key: str, base_id: str) -> str:
        """Stores what the job's container has made of its image. After that the job can be started again."""

    async def caches(self) -> list[CacheUse]: ...

    async def clear_cache(self, buyer: str) -> None:
        """Of every buyer, if none is named. What a job still needs stays."""

    async def unpack(
        self, job: str, image_id: str, devices: Sequence[str], on_bytes: Callable[[int], None]
    ) -> None:
        """Does whatever would make a start on these devices slow."""

    def set_deadline(self, job: str, steady_ms: int, notice_ms: int) -> None:
        """When its processes get SIGTERM, and how much later they are killed, even if this process has died.

        A notice that has begun stands, since the caller may have slept through its start. Only (0, 0) cuts it."""

    async def start(
        self, job: str, image_id: str, spec: JobSpec, allotment: Allotment, values: Mapping[str, str]
    ) -> None:
        """Returns once the container runs. It starts nothing if it has done so before.

        With a `setup` in the spec, it runs that in place of the command. `values` are its secrets'."""

    def cpu_ms(self, job: str) -> int | None:
        """The processor time that its container has used."""

    async def attend(self, job: str) -> Exit:
        """Serves its proxy, if it has one, until it has exited."""

    async def remove(self, job: str) -> None:
        """Returns once the container is gone. The folders stay."""

    async def erase(self, job: str, forget: str | None = None) -> None:
        """Its buyer's cache takes what it may. The images whose keys begin with `forget` go too."""

    async def connect(self, job: str, port: int) -> trio.abc.HalfCloseableStream:
        """To a port on the job's own loopback."""

    async def listen(self, job: str, port: int) -> trio.SocketListener:
        """On every address of the job's own loopback. The ports of its group are open from before it starts."""

    async def interface(self, job: str) -> Interface:
        """Of a job whose group has a network. It is up from before the job starts, and across the node's restarts."""

    def execute(
        self, job: str, command: Sequence[str], terminal: tuple[int, int] | None
    ) -> AbstractAsyncContextManager[Shell]:
        """With a terminal of so many rows and columns, or with pipes."""
