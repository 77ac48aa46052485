"""System calls that `os` and `signal` lack in a Python that was built for old systems, as conda's and uv's are."""

import ctypes
import errno
import os

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # On x86-64 and ARM alike. glibc names them only from 2.36 on.
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0))))


def memfd_create(name: str) -> int:
    if not hasattr(_libc, "memfd_create"):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
