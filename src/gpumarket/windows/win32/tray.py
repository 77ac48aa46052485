"""The icon in the tray, and the hidden window through which Windows tells of sleep and shutdown."""

import ctypes
import os
import tempfile
import textwrap
import threading
from collections.abc import Callable
from contextlib import suppress
from ctypes.wintypes import HWND
from functools import cache, partial
from pathlib import Path
from queue import Empty, SimpleQueue

import pywintypes
import win32api
import win32con
import win32event
import win32gui
import winerror

from gpumarket.windows.companion import Companion, TrayStatus
from gpumarket.windows.icon import write_icon

NAME = "gpumarket-companion"  # Of its window's class, and of the mutex that it holds while it runs.

_ICON_EVENT, _CALLS_WAIT = win32con.WM_APP, win32con.WM_APP + 1
_CONTINUOUS, _SYSTEM_REQUIRED = 0x80000000, 1
_EARLIEST = 0x3FF  # Of the levels at which programs are shut down. The wsl.exe that it keeps must outlast it.

_user32, _kernel32 = ctypes.windll.user32, ctypes.windll.kernel32
_held: list[object] = []


def is_the_first() -> bool:
    mutex = win32event.CreateMutex(None, False, NAME)
    if win32api.GetLastError() == winerror.ERROR_ALREADY_EXISTS:
        return False
    _held.append(mutex)
    return True


def browse(url: str) -> None:
    os.startfile(url)


def alert(text: str) -> None:
    win32gui.MessageBox(0, text, "gpumarket", win32con.MB_ICONERROR)


class Tray:
    """Owns the window. What other threads ask of it is done on the one that made it."""

    def __init__(self) -> None:
        self._status = TrayStatus("not_selling", "Starting")
        self._calls = SimpleQueue[Callable[[], object]]()
        self._companion: Companion | None = None
        kind = win32gui.WNDCLASS()
        kind.lpszClassName = NAME
        kind.lpfnWndProc = {
            _ICON_EVENT: self._on_icon,
            _CALLS_WAIT: self._on_calls,
            win32con.WM_POWERBROADCAST: self._on_power,
            win32con.WM_ENDSESSION: self._on_end_of_session,
            win32con.WM_CLOSE: lambda *_: self._in_thread(self._quit),
            win32con.WM_DESTROY: lambda *_: win32gui.PostQuitMessage(0),
            # Explorer has restarted.
            win32gui.RegisterWindowMessage("TaskbarCreated"): lambda *_: self._draw(),
        }
        # Not a message-only window, which would get no broadcasts.
        self._window = win32gui.CreateWindow(
            win32gui.RegisterClass(kind), "gpumarket", 0, 0, 0, 0, 0, 0, 0, 0, None
        )
        _kernel32.SetProcessShutdownParameters(_EARLIEST, 0)
        with suppress(AttributeError):  # Without it, a PC with Modern Standby says nothing before it sleeps.
            _user32.RegisterSuspendResumeNotification(HWND(self._window), 0)

    def run(self, companion: Companion) -> None:
        """Until it is told to quit."""
        self._companion = companion
        self._draw()
        win32gui.PumpMessages()

    def show(self, status: TrayStatus) -> None:
        if status != self._status:
            self._status = status
            self._later(self._draw)

    def notify(self, title: str, body: str) -> None:
        balloon = (
            self._window,
            0,
            win32gui.NIF_INFO,
            0,
            0,
            "",
            body[:255],
            0,
            title[:63],
            win32gui.NIIF_INFO,
        )
        self._later(partial(win32gui.Shell_NotifyIcon, win32gui.NIM_MODIFY, balloon))

    def browse(self, url: str) -> None:
        browse(url)

    def _draw(self) -> None:
        status, flags = self._status, win32gui.NIF_ICON | win32gui.NIF_MESSAGE | win32gui.NIF_TIP
        tip = "\n".join(
            filter(
                None, ("gpumarket", textwrap.shorten(status.headline, 80, placeholder="..."), status.earnings)
            )
        )
        icon = (self._window, 0, flags, _ICON_EVENT, _icon(status.state), tip[:127])
        for action in (win32gui.NIM_MODIFY, win32gui.NIM_ADD):
            with suppress(pywintypes.error):  # At login there may be no taskbar yet.
                win32gui.Shell_NotifyIcon(action, icon)
                break
        _kernel32.SetThreadExecutionState(ctypes.c_uint(_CONTINUOUS | _SYSTEM_REQUIRED * status.has_leases))
        # With no reason to show, a hidden window is ended five seconds into a shutdown.
        if status.has_leases:
            _user32.ShutdownBlockReasonCreate(HWND(self._window), "Stopping the job that rents your card")
        else:
            _user32.ShutdownBlockReasonDestroy(HWND(self._window))

    def _on_icon(self, _window: int, _message: int, _id: int, event: int) -> int:
        if (
            event in (win32con.WM_LBUTTONUP, win32con.WM_RBUTTONUP, win32con.WM_CONTEXTMENU)
            and self._companion
        ):
            self._show_menu(self._companion)
        return 0

    def _show_menu(self, companion: Companion) -> None:
        status, is_paused = self._status, self._status.state == "paused"
        lines = [*textwrap.wrap(status.headline, 60, max_lines=4), *filter(None, [status.earnings])]
        actions: dict[str, Callable[[], None]] = {
            "&Open the dashboard": companion.open,
            "&Resume selling" if is_paused else "&Pause selling": partial(
                companion.set_paused, not is_paused
            ),
            "&Quit, and stop selling": self._quit,
        }
        menu = win32gui.CreatePopupMenu()
        for line in lines:
            win32gui.AppendMenu(menu, win32con.MF_GRAYED, 0, line.replace("&", "&&"))
        win32gui.AppendMenu(menu, win32con.MF_SEPARATOR, 0, "")
        for number, label in enumerate(actions, 1):
            win32gui.AppendMenu(menu, win32con.MF_STRING, number, label)
        with suppress(pywintypes.error):  # Or a click elsewhere would not close the menu.
            win32gui.SetForegroundWindow(self._window)
        style = win32con.TPM_RETURNCMD | win32con.TPM_RIGHTBUTTON
        chosen = _user32.TrackPopupMenu(
            HWND(menu), style, *win32gui.GetCursorPos(), 0, HWND(self._window), None
        )
        win32gui.PostMessage(self._window, win32con.WM_NULL, 0, 0)
        win32gui.DestroyMenu(menu)
        if chosen:
            self._in_thread([*actions.values()][chosen - 1])

    def _on_power(self, _window: int, _message: int, event: int, _data: int) -> int:
        if self._companion and event == win32con.PBT_APMSUSPEND:
            self._companion.leave("sleep")
        elif self._companion and event in (win32con.PBT_APMRESUMEAUTOMATIC, win32con.PBT_APMRESUMESUSPEND):
            self._companion.wake()
        return 1

    def _on_end_of_session(self, _window: int, _message: int, is_ending: int, _why: int) -> int:
        """Not at WM_QUERYENDSESSION, after which another program may still call it off."""
        if is_ending and self._companion:
            self._companion.leave("shutdown")
            self._close()
        return 0

    def _on_calls(self, *_: int) -> int:
        with suppress(Empty):
            while True:
                with suppress(pywintypes.error):
                    self._calls.get_nowait()()
        return 0

    def _quit(self) -> None:
        if self._companion:
            self._companion.leave("quit")
        self._later(self._close)

    def _close(self) -> None:
        with suppress(pywintypes.error):
            win32gui.Shell_NotifyIcon(win32gui.NIM_DELETE, (self._window, 0))
        win32gui.DestroyWindow(self._window)

    def _later(self, call: Callable[[], object]) -> None:
        self._calls.put(call)
        with suppress(pywintypes.error):  # It has been closed.
            win32gui.PostMessage(self._window, _CALLS_WAIT, 0, 0)

    def _in_thread(self, call: Callable[[], None]) -> int:
        threading.Thread(target=call, daemon=True).start()
        return 0


@cache
def _icon(state: str) -> int:
    side = win32api.GetSystemMetrics(win32con.SM_CXSMICON)
    with tempfile.TemporaryDirectory() as folder:
        write_icon(path := Path(folder, "state.ico"), state)
        return int(
            win32gui.LoadImage(0, str(path), win32con.IMAGE_ICON, side, side, win32con.LR_LOADFROMFILE)
        )
