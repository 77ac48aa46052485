"""Network namespaces with a slow, distant link between them, and no way to anywhere else.

Not every kernel has netem, so a process of ours holds each packet between their TUN devices.
"""

import ctypes
import fcntl
import os
import select
import shutil
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

BYTES_A_SECOND = 20_000_000 // 8
ROUND_TRIP_S = 0.04

_SUBNET = "11.0.0."
_QUEUE_S = 0.1  # Past this, packets are dropped, as at a home's router.
_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _TUN_WITHOUT_HEADERS = 0x400454CA, 0x1001
_NETWORK = "/proc/thread-self/ns/net"


class Shape(NamedTuple):
    """The same in both directions."""

    bytes_a_second: float = BYTES_A_SECOND
    round_trip_s: float = ROUND_TRIP_S
    loss: float = 0  # The share of packets.


def what_is_missing() -> str | None:
    is_able = not os.geteuid() and shutil.which("ip") and Path("/dev/net/tun").exists()
    return None if is_able else "it needs root, iproute2 and /dev/net/tun"


class End:
    def __init__(self, stack: ExitStack, address: str) -> None:
        self.address = address
        with _coming_back():
            _check(ctypes.CDLL(None).unshare(_CLONE_NEWNET))
            self._namespace, self.tun = os.open(_NETWORK, os.O_RDONLY), os.open("/dev/net/tun", os.O_RDWR)
            for fd in (self._namespace, self.tun):
                stack.callback(os.close, fd)
            fcntl.ioctl(self.tun, _TUNSETIFF, struct.pack("16sH", b"wan", _TUN_WITHOUT_HEADERS))
            lines = f"link set lo up\naddr add {address}/24 dev wan\nlink set wan up\n"
            subprocess.run(["ip", "-batch", "-"], input=lines, text=True, check=True)

    @property
    def path(self) -> str:
        """Of its namespace, for another process."""
        return f"/proc/{os.getpid()}/fd/{self._namespace}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """For this thread, and the processes and sockets that it makes."""
        with _coming_back():
            _check(ctypes.CDLL(None).setns(self._namespace, _CLONE_NEWNET))
            yield


def shaped_link(stack: ExitStack, shape: Shape | None = None) -> tuple[End, End]:
    near, far = shaped_network(stack, 2, shape or Shape())
    return near, far


def shaped_network(stack: ExitStack, size: int, shape: Shape) -> list[End]:
    """Each end is as far from every other, and has the rate for all that it receives."""
    ends = [End(stack, f"{_SUBNET}{number + 1}") for number in range(size)]
    tuns = [end.tun for end in ends]
    command = [sys.executable, "-I", __file__, *map(str, (*shape, *tuns))]
    stack.callback(stack.enter_context(subprocess.Popen(command, pass_fds=tuns)).kill)
    return ends


@contextmanager
def _coming_back() -> Iterator[None]:
    with Path(_NETWORK).open("rb") as home:
        try:
            yield
        finally:
            _check(ctypes.CDLL(None).setns(home.fileno(), _CLONE_NEWNET))


def _check(result: int) -> None:
    assert not result, "a network namespace cannot be made or entered"


def _carry(shape: Shape, tuns: list[int]) -> None:
    """Until its parent is gone."""
    queues: dict[int, deque[tuple[float, bytes]]] = {tun: deque() for tun in tuns}
    routes = {socket.inet_aton(f"{_SUBNET}{number + 1}"): tun for number, tun in enumerate(tuns)}
    free_s, parent, chance = dict.fromkeys(queues, 0.0), os.getppid(), Random(0)
    while os.getppid() == parent:
        next_s = min((queue[0][0] for queue in queues.values() if queue), default=time.monotonic() + 1)
        for source in select.select(queues, (), (), max(0, next_s - time.monotonic()))[0]:
            packet, now_s = os.read(source, 65_536), time.monotonic()
            target = routes.get(packet[16:20])  # IPv4's destination.
            if target and free_s[target] - now_s < _QUEUE_S and chance.random() >= shape.loss:
                free_s[target] = max(free_s[target], now_s) + len(packet) / shape.bytes_a_second
                queues[target].append((free_s[target] + shape.round_trip_s / 2, packet))
        for target, queue in queues.items():
            while queue and queue[0][0] <= time.monotonic():
                with suppress(OSError):
                    os.write(target, queue.popleft()[1])


if __name__ == "__main__":
    _carry(Shape(*map(float, sys.argv[1:4])), [*map(int, sys.argv[4:])])
