"""Makes sockets, or an interface, inside a container's network, which has no way in from outside.

Only a process of one thread may join a user namespace, so a child does it and passes them back. It runs
this file alone, and so imports only the standard library.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys

_NS_GET_USERNS = 0xB701
_TUNSETIFF, _TUNSETPERSIST, _TUNSETOFFLOAD = 0x400454CA, 0x400454CB, 0x400454D0
_SIOCSIFFLAGS, _SIOCSIFADDR, _SIOCSIFNETMASK, _SIOCSIFMTU = 0x8914, 0x8916, 0x891C, 0x8922
_IFF_UP, _IFF_TUN, _IFF_NO_PI, _IFF_VNET_HDR = 0x1, 0x1, 0x1000, 0x4000
_TUN_F_CSUM, _TUN_F_TSO4 = 0x1, 0x2


def main(pid: str, network: str, what: str, *details: str) -> None:
    """`network` is the inode of the namespace, so that a reused pid never leads to the seller's own ports."""
    net = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if os.fstat(net).st_ino != int(network):
        sys.exit("the job is gone")
    user = fcntl.ioctl(net, _NS_GET_USERNS)
    is_rootless = os.fstat(user).st_ino != os.stat("/proc/self/ns/user").st_ino  # noqa: PTH116
    libc = ctypes.CDLL(None, use_errno=True)
    for fd in [user, net] if is_rootless else [net]:
        if libc.setns(fd, 0):
            sys.exit(os.strerror(ctypes.get_errno()))
    made = [_interface(*details)] if what == "interface" else _sockets(*details)
    socket.send_fds(socket.socket(fileno=0), [b"."], made)


def _sockets(family: str, count: str) -> list[int]:
    return [socket.socket(int(family)).detach() for _ in range(int(count))]


def _interface(name: str, address: str, netmask: str, mtu: str) -> int:
    """It outlasts its descriptor, so the job keeps its address while the node restarts and then does this again."""

    def request(value: bytes) -> bytes:
        return struct.pack("16s24s", name.encode(), value)

    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, _TUNSETIFF, request(struct.pack("H", _IFF_TUN | _IFF_NO_PI | _IFF_VNET_HDR)))
    fcntl.ioctl(tun, _TUNSETPERSIST, 1)
    fcntl.ioctl(tun, _TUNSETOFFLOAD, _TUN_F_CSUM | _TUN_F_TSO4)
    with socket.socket(type=socket.SOCK_DGRAM) as control:
        for call, value in ((_SIOCSIFADDR, address), (_SIOCSIFNETMASK, netmask)):
            fcntl.ioctl(
                control, call, request(struct.pack("HH4s", socket.AF_INET, 0, socket.inet_aton(value)))
            )
        fcntl.ioctl(control, _SIOCSIFMTU, request(struct.pack("i", int(mtu))))
        _switch_off_ipv6(name)
        fcntl.ioctl(control, _SIOCSIFFLAGS, request(struct.pack("H", _IFF_UP)))
    return tun


def _switch_off_ipv6(name: str) -> None:
    """It is not carried, and a program might announce such an address. A kernel may have none to switch off."""
    try:  # noqa: SIM105
        os.write(os.open(f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6", os.O_WRONLY), b"1")
    except OSError:
        pass


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
