"""Blocking calls to a daemon that take and give its JSON, which is what the commands print."""

from typing import Any, ClassVar, Self

from gpumarket.client.home import Daemon, Home
from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import BlockingBackend, blocking
from gpumarket.client.transport.caller import TIMEOUT_S, Caller

__all__ = ["TIMEOUT_S", "Connection"]

_PATIENCE_S = 30.0  # With a node elsewhere. One on this machine that hangs up has died.


class Connection:
    _daemon: ClassVar[Daemon] = "node"

    def __init__(self, address: Address) -> None:
        self._backend = BlockingBackend(address)
        self.caller = Caller(address, self._backend, 0 if address.home else _PATIENCE_S)

    @classmethod
    def of(cls, home: Home) -> Self:
        return cls(Address.of(home, cls._daemon))

    def close(self) -> None:
        self._backend.http.close()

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
