"""A connection to a daemon, on which each call blocks."""

from typing import ClassVar, Self

from gpumarket.client.home import Daemon, Home
from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import blocking
from gpumarket.client.transport.caller import Caller
from gpumarket.client.transport.stdlib_backend import StdlibBackend

_PATIENCE_S = 30.0  # With a node elsewhere. One on this machine that hangs up has died.


class Blocking:
    _daemon: ClassVar[Daemon] = "node"

    def __init__(self, address: Address) -> None:
        self._backend = StdlibBackend(address)
        self.caller = Caller(address, self._backend, 0 if address.home else _PATIENCE_S)

    @classmethod
    def of(cls, home: Home) -> Self:
        return cls(Address.of(home, cls._daemon))

    def close(self) -> None:
        self._backend.close()

    finish = staticmethod(blocking)
