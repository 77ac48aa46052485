"""What the API may ask of the daemon around its node: to join a market, to examine the PC, to start at login."""

import json
import subprocess
from functools import partial
from typing import cast

import trio

from gpumarket.client.home import Home
from gpumarket.daemon import menu
from gpumarket.daemon.joining import invited
from gpumarket.daemon.launch import command_in
from gpumarket.daemon.service import unit_path
from gpumarket.daemon.settings import Settings
from gpumarket.daemon.start import Start
from gpumarket.machine.host import is_wsl
from gpumarket.market.invite import Invite
from gpumarket.records.errors import CannotDo, printable
from gpumarket.schema.setup import JoinJson
from gpumarket.schema.status import CheckJson

_EXAMINE_WITHIN_S = 120


class DaemonControl:
    """It outlasts the node, which is built anew for another market, and so can say how that went."""

    def __init__(self, home: Home, start: Start) -> None:
        self._home = home
        self._start = start
        self._turn = trio.Lock()
        self._names_a_market: bool | None = None  # Settings change only between one node and the next.
        self.joining: JoinJson = {"state": "none", "market": None, "error": None}
        self.changes: dict[str, object] = {}  # Of the settings, for the next node.

    def names_a_market(self) -> bool:
        if self._names_a_market is None:
            saved = Settings.load(self._home, {})
            self._names_a_market = bool(saved.peers or saved.hub or saved.relay or saved.private or saved.lan)
        return self._names_a_market

    def join(self, invite: Invite) -> None:
        if self.joining["state"] == "joining":
            raise CannotDo("busy", "this node is joining a market already.")
        self.changes = invited(invite, {})
        self.joining = {"state": "joining", "market": invite.market, "error": None}
        self._start.again()

    def note_joined(self) -> None:
        self._names_a_market = None
        if self.joining["state"] == "joining":
            self.joining["state"] = "joined"

    def note_failure(self, error: BaseException) -> None:
        self.joining |= {"state": "failed", "error": str(error)}

    async def examine(self) -> list[CheckJson]:
        """In a process of its own, since `doctor` waits for this node's answers."""
        command = command_in(self._home, "doctor", "--json")
        run = partial(subprocess.run, command, capture_output=True, text=True, timeout=_EXAMINE_WITHIN_S)
        try:
            async with self._turn:
                # It is left to finish if the node stops meanwhile, or its trial job would stay behind.
                done = await trio.to_thread.run_sync(run, abandon_on_cancel=True)  # type: ignore[call-arg]
        except subprocess.TimeoutExpired:
            raise CannotDo("system", f"the checks of this PC took over {_EXAMINE_WITHIN_S} s.") from None
        if not done.stdout:
            raise CannotDo("system", printable(done.stderr.strip()[-300:]))
        return cast(list[CheckJson], json.loads(done.stdout))

    def started_by(self) -> str | None:
        if is_wsl():
            return "wsl"
        if unit_path(self._home, "node").exists():
            return "service"
        return "login" if menu.starts_at_login(self._home) else None

    def start_at_login(self, is_wanted: bool) -> None:
        if self.started_by() in ("wsl", "service"):
            raise CannotDo(
                "service", "under WSL2 the companion starts the node, and a service starts it by itself."
            )
        try:
            menu.start_at_login(self._home, is_wanted)
        except OSError as error:
            raise CannotDo("system", f"{error.filename}: {error.strerror}.") from None
