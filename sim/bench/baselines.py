"""Bare libp2p hosts in processes of their own, and what is said of a series of times."""

import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PYTHON_PEER = (sys.executable, "-m", "sim.bench.bare_peer")


class BarePeer:
    def __init__(self, stack: ExitStack, command: Sequence[str] = PYTHON_PEER) -> None:
        pipe = subprocess.PIPE
        process = stack.enter_context(subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, cwd=CHECKOUT))
        stack.callback(process.kill)
        assert process.stdin and process.stdout
        self._input, self.output = process.stdin, process.stdout

    @cached_property
    def address(self) -> str:
        return self.output.readline().decode().strip()

    def do(self, command: str, argument: object = "") -> float:
        """Returns the milliseconds that it took, by its own clock."""
        assert self.address
        self._input.write(f"{command} {argument}\n".encode())
        return 1000 * float(self.output.readline())


def at(share: float, times_ms: Sequence[float]) -> float:
    return round(sorted(times_ms)[min(len(times_ms) - 1, int(share * len(times_ms)))], 1)


def in_turns(turns: Sequence[Sequence[float]]) -> dict[str, float]:
    """Each is our time and the baseline's."""
    return beside([turn[0] for turn in turns], [turn[1] for turn in turns])


def beside(ours_ms: Sequence[float], bare_ms: Sequence[float], share: float = 0.5) -> dict[str, float]:
    ours, bare = at(share, ours_ms), at(share, bare_ms)
    return {"ms": ours, "baseline_ms": bare, "ratio": round(ours / bare, 2)}
