"""The two ways that anything asked of gpumarket can fail."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class BadInput(ValueError):
    """What a user, a file or a peer supplied is wrong. The message names the thing, the cause and the mend."""

    def __init__(self, message: str, code: str = "bad_input") -> None:
        super().__init__(message)
        self.code = code


class CannotDo(Exception):
    """The input was fine, but the world did not allow it. `code` is stable, and programs may act on it."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class TryLater(CannotDo):
    """The other side has said how long to wait."""

    def __init__(self, code: str, message: str, after_s: float) -> None:
        super().__init__(code, message)
        self.after_s = after_s


def cannot_listen(place: object, error: OSError) -> CannotDo:
    if error.errno == errno.EADDRINUSE:
        return CannotDo("port_in_use", f"{place} is in use. Choose another port, or 0 for any.")
    cause = (error.strerror or str(error)).partition(" (while attempting")[0]  # That part repeats the place.
    return CannotDo("cannot_listen", f"cannot listen on {place}: {cause}.")


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put the name of a file, offer or option in front of any complaint about it."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}", error.code) from None


def quoted(value: object) -> str:
    """A short, printable rendering of something that a stranger may have written."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    text = str(value)
    text = printable(text if len(text) <= 60 else text[:57] + "...")
    return f'"{text}"' if isinstance(value, str) else text


def printable(text: str) -> str:
    """Text that cannot move a cursor, recolour a terminal or reverse a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence to append when `typed` looks like a slip for something known, or else nothing."""
    close = difflib.get_close_matches(typed.lower()[:100], list(known), n=1)
    return f" Did you mean {quoted(close[0])}?" if close else ""
