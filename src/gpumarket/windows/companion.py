"""The companion: it keeps WSL2 running, tells the node what runs on Windows, and shows how selling goes."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from decimal import ROUND_DOWN, Decimal
from typing import Literal, NamedTuple, Protocol

from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.schema.companion import NoticeJson, ReportJson, TrayJson
from gpumarket.windows.games import Observation, report_of
from gpumarket.windows.node_client import NodeClient
from gpumarket.windows.wsl import Wsl

log = logging.getLogger(__name__)

BEAT_S = 1.0

Presence = Literal["awake", "sleep", "shutdown", "quit"]

_LONGEST_RECONNECT_BEATS = 30
_ASLEEP_BEATS = 60  # If it still runs this long after a sleep began, it has missed the wake event.
_NOTICE_BEATS = 6  # Or each would replace the one before.
_LEAVE_WITHIN_S = {"sleep": 0, "shutdown": 30, "quit": 30}  # Before sleep, Windows waits about two seconds.
_HEADLINES = {
    "rented": "Rented",
    "on_sale": "On sale",
    "off_sale": "Not on sale",
    "paused": "Paused",
    "not_selling": "Not selling yet",
}


class TrayStatus(NamedTuple):
    """What the tray shows."""

    state: str  # The node's, or "lost".
    headline: str
    earnings: str | None = None
    has_leases: bool = False  # Windows must then stay awake, and wait a little before it shuts down.


class Desktop(Protocol):
    """Any thread may call it."""

    def show(self, status: TrayStatus) -> None: ...

    def notify(self, title: str, body: str) -> None: ...

    def browse(self, url: str) -> None: ...


class Companion:
    """Knows whether Windows is awake, asleep or shutting down. It reports only what it has just seen, so if it
    fails the reports stop, and the node stops selling."""

    def __init__(self, wsl: Wsl, look: Callable[[], Observation], desktop: Desktop) -> None:
        self._wsl = wsl
        self._look = look
        self._desktop = desktop
        self._node = NodeClient(wsl)
        self._lock = threading.Lock()  # So that no report of being awake overtakes one of sleep or shutdown.
        self._stop = threading.Event()
        self._presence: Presence = "awake"
        self._watch_for: list[str] = []
        self._notices = deque[NoticeJson](maxlen=3)
        self._after = self._beats = self._left_at = self._notify_at = self._reconnect_at = 0
        self._reconnect_wait = 1
        self._trouble: str | None = None

    def run(self) -> None:
        while not self._stop.is_set():
            began_s = time.monotonic()
            try:
                self.beat()
            except Exception as error:
                if self._trouble != repr(error):
                    log.exception("Windows cannot be watched")
                self._show_trouble(repr(error))
            self._stop.wait(max(0.1, began_s + BEAT_S - time.monotonic()))
        self._node.close()
        self._wsl.let_stop()

    def stop(self) -> None:
        self._stop.set()

    def beat(self) -> None:
        self._beats += 1
        if self._presence == "sleep" and self._beats - self._left_at > _ASLEEP_BEATS:
            self.wake()
        try:
            if self._presence == "awake":
                self._wsl.keep_running()
            tray = self._report(report_of(self._look(), self._watch_for))
        except CannotDo as error:
            self._show_trouble(self._trouble or str(error))
            return self._reconnect()
        self._trouble, self._reconnect_wait, self._reconnect_at = None, 1, self._beats + 3
        self._desktop.show(_status_of(tray))
        if self._notices and self._beats >= self._notify_at:
            notice, self._notify_at = self._notices.popleft(), self._beats + _NOTICE_BEATS
            self._desktop.notify(printable(notice["title"]), printable(notice["body"]))
        return None

    def leave(self, presence: Presence) -> None:
        """Takes the cards back. Where Windows can wait, it returns once jobs have stopped and buyers have paid."""
        log.info("leaving, for: %s", presence)
        self._presence, self._left_at = presence, self._beats
        until_s = time.monotonic() + _LEAVE_WITHIN_S[presence]
        try:
            while self._report({})["leases"] and time.monotonic() < until_s:
                time.sleep(0.2)
        except CannotDo as error:
            log.warning("the node could not be told: %s", error)

    def wake(self) -> None:
        if self._presence == "sleep":
            log.info("awake again")
            self._presence = "awake"

    def set_paused(self, is_paused: bool) -> None:
        try:
            self._node.set_paused(is_paused)
        except CannotDo as error:
            self._desktop.notify(f"Could not {'pause' if is_paused else 'resume'}", sentence(error))

    def open(self, link: str | None = None) -> None:
        try:
            self._desktop.browse(self._wsl.dashboard_url(link))
        except (BadInput, CannotDo) as error:
            self._desktop.notify("Could not open the dashboard", sentence(error))
        self._reconnect_at = 0  # That may have started the node.

    def _report(self, report: ReportJson) -> TrayJson:
        with self._lock:
            tray = self._node.report(report | {"presence": self._presence, "after": self._after})
            self._watch_for = tray["watch_for"]
            self._notices += tray["notices"]
            self._after = max([self._after, *(notice["seq"] for notice in tray["notices"])])
        return tray

    def _reconnect(self) -> None:
        """The node may have another port or token by now. Asking starts a program in WSL, so it backs off."""
        if self._beats < self._reconnect_at or self._presence != "awake":
            return
        self._reconnect_at = self._beats + self._reconnect_wait
        self._reconnect_wait = min(2 * self._reconnect_wait, _LONGEST_RECONNECT_BEATS)
        try:
            self._node.pair()
        except CannotDo as error:
            is_down = "no node is running" in str(error)
            self._show_trouble(
                "the node is not running. Open the dashboard to start it." if is_down else str(error)
            )
        else:
            self._trouble = None

    def _show_trouble(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("%s", trouble)
        self._trouble = trouble
        self._desktop.show(TrayStatus("lost", f"Not selling: {trouble}"))


def sentence(error: Exception) -> str:
    return f"{str(error)[:1].upper()}{str(error)[1:]}"


def _status_of(tray: TrayJson) -> TrayStatus:
    why = f": {printable(tray['detail'])}" if tray["detail"] else ""
    earned = Decimal(tray["earned_today_usd"])
    cents = earned.quantize(Decimal("0.01"), ROUND_DOWN)
    amount = "under $0.01" if earned and not cents else f"${cents}"
    headline = _HEADLINES.get(tray["state"], tray["state"]) + why
    return TrayStatus(tray["state"], headline, f"Earned today: {amount}", bool(tray["leases"]))
