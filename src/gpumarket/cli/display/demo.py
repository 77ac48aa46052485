"""How the demo looks."""

import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout

from gpumarket.cli.display.matches import print_matches
from gpumarket.cli.display.output import say
from gpumarket.cli.display.tables import print_leases
from gpumarket.schema.market import LeaseJson, MatchJson


class DemoScreen:
    """With `quiet`, the story goes to standard error, and leaves standard output to the JSON."""

    def __init__(self, *, quiet: bool) -> None:
        self._stream = sys.stderr if quiet else sys.stdout
        self._began = time.monotonic()

    def step(self, text: str) -> None:
        with redirect_stdout(self._stream):
            say(f"\n[{time.monotonic() - self._began:4.1f} s] {text}")

    def line(self, text: str) -> None:
        with redirect_stdout(self._stream):
            say(f"  {text}")

    def matches(self, matches: Sequence[MatchJson]) -> None:
        with redirect_stdout(self._stream):
            print_matches(matches)

    def leases(self, leases: Sequence[LeaseJson]) -> None:
        with redirect_stdout(self._stream):
            print_leases(leases)
