"""Blocking calls to a daemon that take and give its JSON, which is what the commands print."""

from typing import Any, ClassVar, Self

from gpumarket.client.address import Address
from gpumarket.client.caller import TIMEOUT_S, Caller
from gpumarket.client.home import Daemon, Home
from gpumarket.client.line import BlockingLine, blocking

__all__ = ["TIMEOUT_S", "Connection"]

_PATIENCE_S = 30.0  # With a node elsewhere. One on this machine that hangs up has died.


class Connection:
    _daemon: ClassVar[Daemon] = "node"

    def __init__(self, address: Address) -> None:
        self._line = BlockingLine(address)
        self.caller = Caller(address, self._line, 0 if address.home else _PATIENCE_S)

    @classmethod
    def of(cls, home: Home) -> Self:
        return cls(Address.of(home, cls._daemon))

    def close(self) -> None:
        self._line.http.close()

    def _call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        key: str | None = None,
        timeout_s: float | None = TIMEOUT_S,
    ) -> Any:
        return blocking(self.caller.call(method, path, body, key=key, timeout_s=timeout_s))
