"""Starting the task of each part that has one."""

from typing import Protocol

import trio


class Part(Protocol):
    async def run(self) -> None: ...


def start_all(nursery: trio.Nursery, *parts: Part | None) -> None:
    """None stands for a part that this node lacks."""
    for part in parts:
        if part is not None:
            nursery.start_soon(part.run)
