"""Keeps the machine from suspending, through systemd's logind."""

import shutil
import subprocess
import time

from gpumarket.machine.host import is_wsl
from gpumarket.records.errors import printable

_INHIBIT = ["systemd-inhibit", "--what=sleep", "--mode=block", "--who=gpumarket", "--why=A card is leased"]
_RETRY_S = 60.0


def why_it_may_sleep() -> str | None:
    """Tries it for a moment."""
    if obstacle := _obstacle():
        return obstacle
    try:
        done = subprocess.run([*_INHIBIT, "true"], stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return "systemd-inhibit does not answer."
    return _refusal(done.stderr) if done.returncode else None


class Awake:
    """The lock is held by a child that reads a pipe from this process, so it cannot outlive this process."""

    def __init__(self) -> None:
        self._holder: subprocess.Popen[bytes] | None = None
        self._trouble: str | None = None
        self._retry_s = 0.0

    def set(self, is_wanted: bool) -> str | None:
        holder = self._holder
        if holder and (not is_wanted or holder.poll() is not None):
            self._holder = None
            holder.kill()
            with holder:
                assert holder.stdin
                assert holder.stderr
                holder.stdin.close()
                if is_wanted:
                    self._trouble, self._retry_s = _refusal(holder.stderr.read()), time.monotonic() + _RETRY_S
        if is_wanted and self._holder is None and time.monotonic() >= self._retry_s:
            self._start()
        return self._trouble if is_wanted else None

    def _start(self) -> None:
        self._trouble = _obstacle()
        try:
            if not self._trouble:
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
                self._holder = subprocess.Popen([*_INHIBIT, "cat"], **pipes)  # type: ignore[call-overload]
        except OSError as error:
            self._trouble = f"systemd-inhibit cannot be run: {error.strerror}."
        self._retry_s = time.monotonic() + _RETRY_S if self._trouble else 0


def _obstacle() -> str | None:
    if is_wsl():
        return "under WSL2, only Windows decides when it sleeps."
    return None if shutil.which(_INHIBIT[0]) else "systemd-inhibit is not installed."


def _refusal(stderr: bytes) -> str:
    words = printable(" ".join(stderr.decode(errors="replace").split()))[:200]
    return f"systemd-inhibit failed: {words.rstrip('.') or 'it stopped'}."
