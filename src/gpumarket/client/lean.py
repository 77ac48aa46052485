"""For this project's own processes. A program that imports the client keeps its httpx as it is."""

import sys


def keep_httpx_lean() -> None:
    """httpx imports its own command line wherever rich is installed, which costs about 60 ms and 3 MB."""
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
