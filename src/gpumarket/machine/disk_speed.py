"""Measures the disk that jobs' files are on, past the kernel's cache."""

import mmap
import os
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path

import psutil

from gpumarket.records.errors import CannotDo

_LARGE, _SMALL = 4 * 2**20, 4096
_MOST_BYTES = 2**30
_EACH_S = 2.0


def measure_disk(folder: Path, each_s: float = _EACH_S) -> dict[str, int]:
    """One request at a time: in order and 4 MiB each for bandwidth, and at random and 4 KiB each for IOPS."""
    if not hasattr(os, "O_DIRECT") or _kind_of(folder) in ("tmpfs", "ramfs"):
        raise CannotDo("no_disk", f"{folder} is in memory, or its cache cannot be bypassed.")
    if shutil.disk_usage(folder).free < 2 * _MOST_BYTES:
        raise CannotDo("no_disk", f"{folder} has less than 2 GiB free.")
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file, mmap.mmap(-1, _LARGE) as buffer:
            fd = os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDWR | os.O_DIRECT)
            try:
                return _measure(fd, buffer, each_s)
            finally:
                os.close(fd)
    except OSError as error:
        raise CannotDo("no_disk", f"{folder} cannot be written to directly: {error.strerror}.") from None


def _measure(fd: int, buffer: mmap.mmap, each_s: float) -> dict[str, int]:
    def per_second(
        move: Callable[[int, list[memoryview], int], int], size: int, offsets: Iterable[int]
    ) -> float:
        began_s, done = time.perf_counter(), 0.0
        with memoryview(buffer) as whole, whole[:size] as block:
            for offset in offsets:
                done += move(fd, [block], offset) / size
                if time.perf_counter() - began_s >= each_s:
                    break
        os.fsync(fd)
        return done / (time.perf_counter() - began_s)

    buffer.write(random.randbytes(_LARGE))  # Zeros would flatter a disk that compresses.
    found = {"write.bw.mibps": per_second(os.pwritev, _LARGE, range(0, _MOST_BYTES, _LARGE)) * _LARGE / 2**20}
    size = os.fstat(fd).st_size
    found["read.bw.mibps"] = per_second(os.preadv, _LARGE, range(0, size, _LARGE)) * _LARGE / 2**20
    anywhere = (random.randrange(0, size, _SMALL) for _ in count())
    found["read.iops"] = per_second(os.preadv, _SMALL, anywhere)
    found["write.iops"] = per_second(os.pwritev, _SMALL, anywhere)
    return {f"storage.scratch.{key}": int(value) for key, value in found.items()}


def _kind_of(folder: Path) -> str:
    above = [
        each for each in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(each.mountpoint)
    ]
    return max(reversed(above), key=lambda each: len(each.mountpoint)).fstype if above else ""
