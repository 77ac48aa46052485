"""Reads Windows' processes, Steam's running game and the GPU's performance counters."""

import ctypes
import winreg
from contextlib import suppress
from ctypes import wintypes

import pywintypes
import win32pdh

from gpumarket.windows.games import Counters, Observation

_COUNTERS = (r"\GPU Engine(*)\Utilization Percentage", r"\GPU Process Memory(*)\Dedicated Usage")
_ALL_PROCESSES = 2

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateToolhelp32Snapshot.restype = wintypes.HANDLE


class _ProcessEntry(ctypes.Structure):
    """PROCESSENTRY32W."""

    _fields_ = (
        ("size", wintypes.DWORD),
        ("usage", wintypes.DWORD),
        ("pid", wintypes.DWORD),
        ("heap", ctypes.c_size_t),
        ("others", wintypes.DWORD * 5),
        ("name", wintypes.WCHAR * 260),
    )


class Probe:
    def __init__(self) -> None:
        self._query = win32pdh.OpenQuery()
        self._counters: list[int] = []
        self._read_counters()

    def look(self) -> Observation:
        return Observation(_processes(), _steam_app(), self._read_counters())

    def _read_counters(self) -> Counters | None:
        """They may come only with a driver that starts later. Their names are translated, but not for this call."""
        with suppress(pywintypes.error):
            for path in _COUNTERS[len(self._counters) :]:
                self._counters.append(win32pdh.AddEnglishCounter(self._query, path))
            win32pdh.CollectQueryData(self._query)
            return Counters(
                *(win32pdh.GetFormattedCounterArray(each, win32pdh.PDH_FMT_DOUBLE) for each in self._counters)
            )
        return None


def _processes() -> dict[int, str]:
    """From one snapshot. psutil would open each process, which a game's anti-cheat may mind."""
    snapshot = wintypes.HANDLE(_kernel32.CreateToolhelp32Snapshot(_ALL_PROCESSES, 0))
    entry, found = _ProcessEntry(ctypes.sizeof(_ProcessEntry)), {}
    try:
        if not _kernel32.Process32FirstW(snapshot, ctypes.byref(entry)):
            raise ctypes.WinError(ctypes.get_last_error())
        while True:
            found[entry.pid] = entry.name
            if not _kernel32.Process32NextW(snapshot, ctypes.byref(entry)):
                return found
    finally:
        _kernel32.CloseHandle(snapshot)


def _steam_app() -> int:
    with (
        suppress(OSError, ValueError, TypeError),
        winreg.OpenKey(winreg.HKEY_CURRENT_USER, r"Software\Valve\Steam") as key,
    ):
        return int(winreg.QueryValueEx(key, "RunningAppID")[0])
    return 0
