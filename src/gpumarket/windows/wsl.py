"""Commands in gpumarket's own distribution of WSL2. Their words reach it as they are, through no shell."""

import json
import os
import re
import subprocess
from collections.abc import Sequence
from typing import Any

from gpumarket.records.errors import BadInput, CannotDo, printable, quoted

DISTRIBUTION = "gpumarket"
USER = "gpumarket"
GPUMARKET = f"/home/{USER}/.local/bin/gpumarket"

# The dashboard opens gpumarket://approve, to get a fresh ticket with which to withdraw.
_LINK = re.compile(r"gpumarket://(join/[A-Za-z0-9]{1,4096}|approve)/?", re.IGNORECASE | re.ASCII)
_NO_WINDOW: int = getattr(subprocess, "CREATE_NO_WINDOW", 0)
_ANSWER_WITHIN_S = 120  # It may have to boot first.


class Wsl:
    def __init__(self, program: Sequence[str]) -> None:
        self.program = program
        self._holder: subprocess.Popen[bytes] | None = None

    def ask(self, *words: str, given: bytes = b"", timeout_s: float = _ANSWER_WITHIN_S) -> str:
        """What wsl.exe prints for these arguments."""
        try:
            done = subprocess.run(
                [*self.program, *words],
                input=given,
                capture_output=True,
                timeout=timeout_s,
                creationflags=_NO_WINDOW,
            )
        except OSError as error:
            raise CannotDo("no_wsl", f"wsl.exe cannot be run: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise CannotDo("no_answer", f"WSL did not answer within {timeout_s:.0f} s.") from None
        if done.returncode:
            said = " ".join((_text(done.stderr) + " " + _text(done.stdout)).split())
            raise CannotDo(
                "wsl", printable(said.removeprefix("gpumarket: ")[:400]) or "WSL failed, and did not say why."
            )
        return _text(done.stdout)

    def show(self, *words: str) -> int:
        """With its output in this console. Returns its exit code."""
        return subprocess.run([*self.program, *words], stdin=subprocess.DEVNULL).returncode

    def gpumarket(self, *words: str) -> Any:
        """The JSON of one of its commands."""
        said = self.ask(*inside(USER, GPUMARKET, *words, "--json"))
        try:
            return json.loads(said)
        except ValueError:
            raise CannotDo("wsl", f"gpumarket in WSL said {quoted(said)}, which is not JSON.") from None

    def dashboard_url(self, link: str | None = None) -> str:
        """It starts the node, if that is not running. Windows opens whatever it is handed, so that is checked."""
        return on_loopback(self.gpumarket("ui", *(("--invite", checked_link(link)) if link else ()))["url"])

    def keep_running(self) -> None:
        """WSL stops a distribution in which no wsl.exe waits. This one reads a pipe, so it ends with this process."""
        if self._holder is None or self._holder.poll() is not None:
            self.let_stop()
            try:
                self._holder = subprocess.Popen(
                    [*self.program, *inside(USER, "cat")],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    creationflags=_NO_WINDOW,
                )
            except OSError as error:
                raise CannotDo("no_wsl", f"wsl.exe cannot be run: {error.strerror}.") from None

    def let_stop(self) -> None:
        if holder := self._holder:
            self._holder = None
            holder.kill()
            holder.communicate()


def system_wsl() -> Wsl:
    """By its whole path, since Windows would look in the current folder first."""
    return Wsl([os.path.expandvars(r"%SystemRoot%\System32\wsl.exe")])


def inside(user: str, *command: str) -> list[str]:
    """Without --exec, WSL would hand the command to a shell."""
    return ["--distribution", DISTRIBUTION, "--user", user, "--cd", "~", "--exec", *command]


def checked_link(text: str) -> str:
    """Any web page can make one."""
    if not _LINK.fullmatch(text):
        raise BadInput(f"{quoted(text)} is not an invite's link, which looks like gpumarket://join/INVITE.")
    return text.rstrip("/")


def on_loopback(url: object) -> str:
    """Windows reaches a port of WSL2 on its own loopback, wherever in WSL2 that listens."""
    found = re.fullmatch(
        r"http://(127\.0\.0\.1|0\.0\.0\.0|localhost|\[::1?\]):(\d{1,5})(/[\w/#?=&.%:-]*)?", str(url), re.ASCII
    )
    if not found:
        raise CannotDo(
            "not_local", f"the node is at {quoted(url)}. Give it a loopback address with `up --api`."
        )
    host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(found[1], found[1])
    return f"http://{host}:{found[2]}{found[3] or ''}"


def _text(data: bytes) -> str:
    """wsl.exe's own messages are UTF-16 unless WSL_UTF8 is set, and those of Linux programs are UTF-8."""
    return data.decode("utf-16-le" if b"\0" in data else "utf-8", "replace").lstrip("\ufeff")
