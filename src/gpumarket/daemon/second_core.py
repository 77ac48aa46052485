"""A child process that checks signatures beside the daemon, while asks come in bulk.

A thread would need Python's lock again after each signature, and wait 5 ms for it whenever the daemon is busy.

The two share memory. The child works from the front of a batch and marks each good signature with that batch's
random number. The daemon works from the back until it meets a mark. So it never waits: if the child is slow, dead
or still on an earlier batch, the daemon checks everything itself.
"""

import logging
import mmap
import os
import select
import struct
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from gpumarket.machine.syscalls import memfd_create
from gpumarket.records.keys import is_signed
from gpumarket.records.packing import pack, unpack
from gpumarket.records.signatures import Signed, check_here

log = logging.getLogger(__name__)

LEAST_BATCH = 16
START_AFTER = 500  # Signatures in such batches, which a small market seldom has.
IDLE_S = 120.0

_MOST_BATCH = 2048
_MARKS_BYTES = 8 * _MOST_BATCH
_SHARED_BYTES = 2**22
_ORDER = struct.Struct("QQ")  # A batch's number and its length in bytes.


class SecondCore:
    """Owns the child, which it starts when that pays, and which ends when it is idle or the daemon is gone."""

    def __init__(self, start_after: int = START_AFTER) -> None:
        self._start_after = start_after if len(os.sched_getaffinity(0)) > 1 else float("inf")
        self._wanted = 0
        self._shared: mmap.mmap | None = None
        self.child: subprocess.Popen[bytes] | None = None
        self.helped = 0  # Signatures that the child has spared the daemon.

    def check(self, batch: Sequence[Signed]) -> Callable[[], list[bool]]:
        number = int.from_bytes(os.urandom(8)) | 1
        if not (LEAST_BATCH <= len(batch) <= _MOST_BATCH and (shared := self._hand_over(batch, number))):
            return check_here(batch)

        def finish() -> list[bool]:
            found = [True] * len(batch)
            with memoryview(shared)[:_MARKS_BYTES].cast("Q") as marks:
                for at in reversed(range(len(batch))):
                    if marks[at] == number:
                        self.helped += 1
                    else:
                        marks[at] = number - 1  # Where the child is to stop.
                        found[at] = is_signed(*batch[at])
            return found

        return finish

    def close(self) -> None:
        if self.child:
            with self.child:
                self.child.kill()
        self.child, self._shared, self._wanted = None, None, 0

    def _hand_over(self, batch: Sequence[Signed], number: int) -> mmap.mmap | None:
        self._wanted += len(batch)
        try:
            if self.child is None and self._wanted > self._start_after:
                self._start()
            if not (self.child and self.child.stdin and (shared := self._shared)):
                return None
            if (end := _MARKS_BYTES + len(data := pack(batch))) <= _SHARED_BYTES:
                shared[_MARKS_BYTES:end] = data
                os.write(self.child.stdin.fileno(), _ORDER.pack(number, len(data)))
                return shared
        except OSError as error:
            log.debug("signatures are checked on one core for now: %r", error)
            self.close()
        return None

    def _start(self) -> None:
        with os.fdopen(memfd_create("signatures"), "wb") as memory:
            memory.truncate(_SHARED_BYTES)
            self._shared = mmap.mmap(memory.fileno(), _SHARED_BYTES)
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(memory.fileno())],
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=[memory.fileno()],
                process_group=0,  # Ctrl-C is for the daemon.
            )
        assert self.child.stdin
        os.set_blocking(self.child.stdin.fileno(), False)


def _serve(shared: mmap.mmap) -> None:
    marks = memoryview(shared)[:_MARKS_BYTES].cast("Q")
    while select.select([0], [], [], IDLE_S)[0] and (orders := os.read(0, 4096 * _ORDER.size)):
        number, length = _ORDER.unpack(orders[-_ORDER.size :])
        # The next batch may have been written over this one, but then nobody looks for this number any more.
        data = shared[_MARKS_BYTES : _MARKS_BYTES + length]
        with suppress(ValueError, TypeError, AttributeError, IndexError):
            for at, signed in enumerate(cast(list[Signed], unpack(data))):
                if marks[at] == number - 1:
                    break
                if is_signed(*signed):
                    marks[at] = number


if __name__ == "__main__":
    _serve(mmap.mmap(int(sys.argv[1]), _SHARED_BYTES))
