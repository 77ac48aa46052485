"""The receiving half of a tree's transfer. It walks the tree in its own store, and asks for what is missing."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from backports import zstd

from gpumarket.jobs.transfer import Progress
from gpumarket.jobs.trees.known_files import place_of
from gpumarket.jobs.trees.nodes import MAX_ITEMS, MAX_OBJECT_BYTES, Item, Want, digest_of, read_root
from gpumarket.jobs.trees.objects import Marks, Objects
from gpumarket.jobs.trees.store import TreeStore
from gpumarket.jobs.wire import Wire
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields

_AHEAD_BYTES = 16 * 2**20
_AHEAD_OBJECTS = 4096
_MOST_NOTED = 10_000
_WINDOW_LOG = 23  # The most memory that a sender can make the decompressor take.


def offered(head: Fields, limit: int) -> Item:
    """The root in the first message of an offer."""
    if (root := read_root(head.raw.get("root"))).size > limit:
        raise CannotDo(
            "too_large",
            f"the files take {-(-root.size // 2**20)} MiB, and there is room for {max(0, limit) // 2**20} MiB.",
        )
    return root


async def fetch(
    wire: Wire, store: TreeStore, root: Item, progress: Progress, shared: Marks | None = None
) -> None:
    """The caller holds the root, and says `over` once it has done its part.

    With `shared`, only those objects count as present. The sender then learns nothing of the store's others."""
    progress.total, decompressor = root.size, _Decompressor()
    while True:
        sweeps = await store.sweeps()
        with closing(Marks()) as seen:
            async with store.connect() as objects:
                walk = _Walk(objects, root, progress, seen, shared, decompressor)
                try:
                    await _run(wire, store, walk, progress)
                finally:
                    store.note_garbage(objects.added_bytes)  # Unless it gets pinned.
                # A sweep may have deleted objects that the walk had found, and then it walks again.
                if await store.sweeps() == sweeps:
                    return await store.call(walk.note_whole)


async def _run(wire: Wire, store: TreeStore, walk: "_Walk", progress: Progress) -> None:
    data = b""
    while True:
        if wants := await store.call(partial(walk.step, data)):
            await wire.tell(want=wants, done=progress.done)
        if walk.is_over:
            return
        data = await wire.take() if walk.is_waiting else b""
        progress.moved += len(data)


def _place(node: Item) -> bytes:
    return place_of(f"whole {node.key().hex()}")


class _Decompressor:
    def __init__(self) -> None:
        self._zstd = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _WINDOW_LOG})
        self._input = b""
        self._output = bytearray()

    def feed(self, data: bytes) -> None:
        self._input += data

    def next(self) -> bytes | None:
        """The next whole object."""
        while True:
            length = int.from_bytes(self._output[:4]) if len(self._output) >= 4 else 0
            if length > MAX_OBJECT_BYTES:
                raise BadInput("an object of the tree is too large.")
            if len(self._output) >= 4 + length:
                data = bytes(self._output[4 : 4 + length])
                del self._output[: 4 + length]
                return data
            try:
                more, self._input = self._zstd.decompress(self._input, MAX_OBJECT_BYTES), b""
            except (zstd.ZstdError, EOFError):
                raise BadInput("what was sent cannot be decompressed.") from None
            if not more:
                return None
            self._output += more


class _Walk:
    def __init__(
        self,
        objects: Objects,
        root: Item,
        progress: Progress,
        seen: Marks,
        shared: Marks | None,
        decompressor: _Decompressor,
    ) -> None:
        self._objects = objects
        self._root: Item | None = root
        self._progress = progress
        self._seen = seen
        self._shared = shared
        self._decompressor = decompressor
        self._unread: list[Item] = []  # Nodes that are here.
        self._walked: list[Item] = []
        self._awaited: deque[Item] = deque()
        self._awaited_chunks: set[bytes] = set()
        self._awaited_bytes = 0
        progress.done = 0

    @property
    def is_over(self) -> bool:
        return not (self._unread or self._awaited)

    @property
    def is_waiting(self) -> bool:
        is_far_ahead = self._awaited_bytes > _AHEAD_BYTES or len(self._awaited) > _AHEAD_OBJECTS
        return is_far_ahead or not self._unread

    def step(self, data: bytes) -> list[Want]:
        self._decompressor.feed(data)
        while (found := self._decompressor.next()) is not None:
            self._take(found)
        wants, count = [], 0
        if self._root:
            wants, self._root = self._sort(b"", [self._root]), None
        while not self.is_waiting and count < MAX_ITEMS:
            node = self._unread.pop()
            if len(self._walked) < _MOST_NOTED:
                self._walked.append(node)
            wants += (more := self._sort(node.digest, self._objects.items(node)))
            count += sum(len(places) for _, places in more)
        if self.is_over:
            self._objects.commit()
        return wants

    def note_whole(self) -> None:
        """So that the next walk can pass over these."""
        for node in self._walked:
            self._objects.note_folder(_place(node), node)
        self._objects.commit()

    def _sort(self, parent: bytes, items: Sequence[Item]) -> list[Want]:
        present, places = self._objects.present([item.digest for item in items if item.kind != "link"]), []
        for place, item in enumerate(items):
            is_here = item.digest in present and (self._shared is None or item.digest in self._shared)
            if item.is_node:
                is_whole = is_here and self._shared is None and self._objects.folder_at(_place(item))
                is_done = bool(is_whole) or not self._seen.add(item.key())
            else:
                is_done = is_here or item.kind == "link" or item.digest in self._awaited_chunks
            self._progress.done += item.weight - (0 if is_done else item.size)
            if is_done:
                continue
            if is_here:
                self._unread.append(item)
            else:
                places.append(place)
                self._awaited.append(item)
                if not item.is_node:
                    self._awaited_bytes += item.size
                    self._awaited_chunks.add(item.digest)
        return [(parent, places)] if places else []

    def _take(self, data: bytes) -> None:
        if not self._awaited or digest_of(data) != (item := self._awaited.popleft()).digest:
            raise BadInput("an object was sent that was not asked for.")
        if item.is_node:
            self._unread.append(item)
        elif len(data) != item.size:
            raise BadInput("a chunk of a file is not as long as it was said to be.")
        else:
            self._awaited_chunks.discard(item.digest)
            self._awaited_bytes -= item.size
            self._progress.done += item.size
        self._objects.add(data, item.digest)
        if self._shared is not None:
            self._shared.add(item.digest)
