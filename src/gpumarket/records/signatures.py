"""Checking many signatures, which another core may do while the caller works on."""

from collections.abc import Callable, Sequence

from gpumarket.records.keys import is_signed

Signed = tuple[str, bytes, bytes]  # A key, a message and a signature.
# Begins to check them. What it returns finishes that, and must be called before the next begins.
Check = Callable[[Sequence[Signed]], Callable[[], list[bool]]]


def check_here(batch: Sequence[Signed]) -> Callable[[], list[bool]]:
    return lambda: [is_signed(*signed) for signed in batch]
