"""A job's output on disk: the newest part of it, in records that a reader can resume from by offset.

A job's keeper uses this, so it imports only the standard library.
"""

import struct
from pathlib import Path
from typing import NamedTuple

SEGMENT_BYTES = 8 * 2**20  # Two are kept.
MAX_DATA_BYTES = 65_536
STDOUT, STDERR = 1, 2

_HEAD = struct.Struct(">BI")


class Chunk(NamedTuple):
    offset: int
    channel: int
    data: bytes

    @property
    def end(self) -> int:
        return self.offset + _HEAD.size + len(self.data)


class Log:
    """One writer. Each file is named by the offset of its first record."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def end(self) -> int:
        """Where its writer goes on. What a full disk or a power cut left of a last record is dropped."""
        starts = self._starts()
        if not starts:
            return 0
        end = starts[-1]
        while chunks := self.read(end):
            end = chunks[-1].end
        with self._path(starts[-1]).open("r+b") as file:
            file.truncate(end - starts[-1])
        return end

    def append(self, chunk: Chunk) -> None:
        """Its offset may be past the end, if what lies between was lost."""
        self._folder.mkdir(parents=True, exist_ok=True)
        starts = self._starts()
        size = self._path(starts[-1]).stat().st_size if starts else 0
        if not starts or size >= SEGMENT_BYTES or starts[-1] + size != chunk.offset:
            starts.append(chunk.offset)
        with self._path(starts[-1]).open("ab") as file:
            file.write(_HEAD.pack(chunk.channel, len(chunk.data)) + chunk.data)
        for start in starts[:-2]:
            self._path(start).unlink(missing_ok=True)

    def read(self, offset: int, most_bytes: int = 3 * MAX_DATA_BYTES) -> list[Chunk]:
        """Whole records from this offset, or from the next one that is still kept."""
        starts = self._starts()
        for start in starts[max(0, sum(start <= offset for start in starts) - 1) :]:
            try:
                with self._path(start).open("rb") as file:
                    file.seek(max(0, offset - start))
                    chunks = _parse(file.read(most_bytes), max(start, offset))
            except FileNotFoundError:
                continue
            if chunks:
                return chunks
        return []

    def _starts(self) -> list[int]:
        return sorted(int(path.name) for path in self._folder.glob("[0-9]*"))

    def _path(self, start: int) -> Path:
        return self._folder / str(start)


def _parse(data: bytes, offset: int) -> list[Chunk]:
    chunks, at = [], 0
    while at + _HEAD.size <= len(data):
        channel, length = _HEAD.unpack_from(data, at)
        if channel not in (STDOUT, STDERR) or (end := at + _HEAD.size + length) > len(data):
            break
        chunks.append(Chunk(offset + at, channel, data[at + _HEAD.size : end]))
        at = end
    return chunks
