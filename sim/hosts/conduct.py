"""How a simulated node behaves on the wire. An honest one is only watched."""

from typing import Any

import msgpack

from gpumarket.lease.messages import LEASE_PROTOCOL
from sim.hosts.host import Host


class Honest:
    """Reports what its node says to the observer, decoded without the product's help."""

    def __init__(self, machine: Host) -> None:
        self.machine = machine
        self._evidence = machine.evidence

    async def misbehave(self) -> None:
        """Runs beside the node, for as long as the node does."""

    def gossip(self, data: bytes) -> bytes:
        self._evidence.absorb(self.machine.key, data)
        return data

    def heard(self, data: bytes) -> None:
        pass

    def heard_short(self, data: bytes) -> None:
        pass

    def request(self, peer: str, protocol: str, data: bytes) -> bytes:
        self._evidence.absorb(self.machine.key, data)
        if protocol == LEASE_PROTOCOL and "lease" in (said := msgpack.unpackb(data)):
            self._claim(said["lease"], said)
        return data

    def answer(self, protocol: str, request: bytes, data: bytes) -> bytes:
        self._evidence.absorb(self.machine.key, data)
        if protocol == LEASE_PROTOCOL:
            said = msgpack.unpackb(data)
            if "refused" in said:
                self._evidence.refusals[said["refused"]] += 1
                self._evidence.tell(self.machine.key, f"refuses: {said['refused']}")
            elif "record" not in said:
                self._claim(msgpack.unpackb(request)["lease"], said)
        return data

    def failed(self, error: Exception) -> None:
        self._evidence.fail(self.machine.key, error)

    def _claim(self, lease: str, said: dict[str, Any]) -> None:
        self._evidence.claim(
            self.machine.key, lease, said.get("servedMs", 0), said["signedMs"], "end" in said
        )
