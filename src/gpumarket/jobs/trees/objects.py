"""One connection to a store of objects: its packs, and their index. Its calls block."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import trio

from gpumarket.jobs.trees.nodes import Item, digest_of, read_node
from gpumarket.jobs.trees.packs import Packs
from gpumarket.records.errors import BadInput, CannotDo

INDEX = "index.db"

_VERSION = 1
_SCHEMA = f"""
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS objects (
        digest BLOB PRIMARY KEY, pack INTEGER NOT NULL, start INTEGER NOT NULL, length INTEGER NOT NULL) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS objects_by_pack ON objects (pack);
    CREATE TABLE IF NOT EXISTS files (
        place BLOB PRIMARY KEY, mtime_ns INTEGER NOT NULL, ctime_ns INTEGER NOT NULL,
        digest BLOB NOT NULL, size INTEGER NOT NULL, height INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS pins (
        name TEXT PRIMARY KEY, root BLOB NOT NULL, at_ms INTEGER NOT NULL, note TEXT NOT NULL) WITHOUT ROWID;
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""
_COMMIT_EVERY_BYTES = 8 * 2**20
_COMMIT_EVERY_ROWS = 4096


class Damaged(CannotDo):
    """This machine's own store is corrupt. A peer's refusal never raises it."""

    def __init__(self, message: str) -> None:
        super().__init__("damaged", message)


def pause() -> None:
    """Where work in a thread may be cancelled."""
    with suppress(RuntimeError):  # It is in no such thread.
        trio.from_thread.check_cancelled()


class Objects:
    """`files` says what each file held when it was last read or written, so an unchanged one is not read again."""

    def __init__(self, path: Path) -> None:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.packs = Packs(path)
        self.db = sqlite3.connect(path / INDEX, timeout=600, check_same_thread=False)
        try:
            if not (version := self.db.execute("PRAGMA user_version").fetchone()[0]):
                self.db.executescript(_SCHEMA)
            elif version > _VERSION:
                raise CannotDo("too_new", f"a newer gpumarket wrote {path}. Upgrade this one.")
            self.db.executescript("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 0")
        except BaseException:
            self.db.close()
            raise
        self.added_bytes = 0  # Of objects that were not here before.
        self._objects: dict[bytes, bytes] = {}
        self._files: list[tuple[object, ...]] = []
        self._waiting_bytes = 0

    def close(self) -> None:
        self.db.close()
        self.packs.close()

    def add(self, data: bytes, digest: bytes | None = None) -> bytes:
        self._objects[digest := digest or digest_of(data)] = data
        self._waiting_bytes += len(data)
        if self._waiting_bytes > _COMMIT_EVERY_BYTES or len(self._objects) > _COMMIT_EVERY_ROWS:
            self.commit()
        return digest

    def commit(self) -> None:
        """A file's row is never committed before its objects. A sweep sees no pack before its rows."""
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            listed = self._listed([*self._objects])
            if new := {digest: data for digest, data in self._objects.items() if digest not in listed}:
                self.store(new)
                self.added_bytes += sum(map(len, new.values()))
            self.db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", self._files)
        self._objects, self._files, self._waiting_bytes = {}, [], 0

    def store(self, objects: Mapping[bytes, bytes]) -> None:
        """In a new pack, within the caller's transaction."""
        pack, starts = self.packs.write(objects.values()), accumulate(map(len, objects.values()), initial=0)
        rows = ((digest, pack, next(starts), len(data)) for digest, data in objects.items())
        self.db.executemany("INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?)", rows)

    def read(self, digest: bytes) -> bytes:
        if (data := self._objects.get(digest)) is None:
            for _ in range(2):  # A sweep may have just moved it.
                row = self.db.execute(
                    "SELECT pack, start, length FROM objects WHERE digest = ?", [digest]
                ).fetchone()
                if row is None or (data := self.packs.read(*row)) is not None:
                    break
            if data is None or digest_of(data) != digest:
                raise Damaged("a part of the stored files is damaged or missing.")
        return data

    def present(self, digests: Sequence[bytes]) -> set[bytes]:
        return self._listed(digests) | (self._objects.keys() & digests)

    def _listed(self, digests: Sequence[bytes]) -> set[bytes]:
        query = f"SELECT digest FROM objects WHERE digest IN ({','.join('?' * len(digests))})"
        return {row[0] for row in self.db.execute(query, digests)}

    def items(self, node: Item) -> list[Item]:
        pause()
        return read_node(node, self.read(node.digest))

    def leaves(self, top: Item) -> Iterator[Item]:
        """A folder's entries, or a file's chunks."""
        if top.height:
            for part in self.items(top):
                yield from self.leaves(part)
        else:
            yield from self.items(top) if top.kind == "folder" else [top]

    def chunks(self, file: Item) -> Iterator[bytes]:
        for chunk in self.leaves(file):
            if len(data := self.read(chunk.digest)) != chunk.size:
                raise BadInput("a chunk of a file is not as long as it was said to be.")
            yield data

    def find(self, top: Item, path: Iterable[bytes]) -> Item | None:
        for name in path:
            entries = self.leaves(top) if top.kind == "folder" else ()
            if (found := next((each for each in entries if each.name == name), None)) is None:
                return None
            top = found
        return top

    def mark(self, roots: Iterable[Item], marks: "Marks", *, with_chunks: bool = True) -> None:
        """Adds the digest of all that they hold. It passes over what is missing or malformed."""
        waiting = list(roots)
        while waiting:
            if marks.add((node := waiting.pop()).key()):
                items = []
                with suppress(CannotDo, BadInput):
                    items = self.items(node)
                waiting += [item for item in items if item.is_node]
                chunks = [item for item in items if with_chunks and item.kind == "file" and not item.height]
                marks.update(item.digest for item in (node, *chunks))

    def file_at(self, place: bytes) -> tuple[int, int, Item] | None:
        """Its mtime, its ctime and its contents."""
        query = "SELECT mtime_ns, ctime_ns, digest, size, height FROM files WHERE place = ?"
        row = self.db.execute(query, [place]).fetchone()
        return (row[0], row[1], Item(row[2], row[3], row[4], "file")) if row else None

    def folder_at(self, place: bytes) -> Item | None:
        """What `note_folder` was told. Like a file's row, it lasts no longer than all that the folder holds."""
        return known[2]._replace(kind="folder") if (known := self.file_at(place)) else None

    def note_folder(self, place: bytes, folder: Item) -> None:
        self.note_file(place, 0, 0, folder)

    def note_file(self, place: bytes, mtime_ns: int, ctime_ns: int, file: Item) -> None:
        self._files.append((place, mtime_ns, ctime_ns, *file[:3]))
        if len(self._files) > _COMMIT_EVERY_ROWS:
            self.commit()


class Marks:
    """A set that spills onto the disk, so that a tree of any size takes little memory."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; CREATE TABLE marks (key PRIMARY KEY) WITHOUT ROWID"
        )

    def close(self) -> None:
        self._db.close()

    def add(self, key: bytes) -> bool:
        """Whether it is new."""
        return bool(self._db.execute("INSERT OR IGNORE INTO marks VALUES (?)", [key]).rowcount)

    def update(self, keys: Iterable[bytes]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO marks VALUES (?)", zip(keys))

    def __contains__(self, key: bytes) -> bool:
        return bool(self._db.execute("SELECT 1 FROM marks WHERE key = ?", [key]).fetchone())
