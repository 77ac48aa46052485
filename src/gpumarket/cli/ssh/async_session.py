"""A WebSocket into a job, for asyncio, which asyncssh needs."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from gpumarket.client.transport.websocket import Session

OpenSession = Callable[[str, Mapping[str, object]], Session]


class AsyncSession:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._messages = iter(session)

    async def send(self, message: bytes | Mapping[str, object]) -> None:
        await asyncio.to_thread(self._session.send, message)

    async def receive(self) -> Any:
        """None once the node has closed it."""
        return await asyncio.to_thread(next, self._messages, None)

    async def close(self) -> None:
        await asyncio.to_thread(self._session.close)


@asynccontextmanager
async def async_session(
    open_session: OpenSession, action: str, order: Mapping[str, object]
) -> AsyncIterator[AsyncSession]:
    session = AsyncSession(await asyncio.to_thread(open_session, action, order))
    try:
        yield session
    finally:
        await session.close()
