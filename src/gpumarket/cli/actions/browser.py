"""Opening an address in the user's browser."""

import os
import shutil
import subprocess
import sys
import webbrowser
from contextlib import suppress

from gpumarket.machine.host import is_wsl


def open_in_browser(url: str) -> bool:
    if is_wsl() and (explorer := shutil.which("explorer.exe")):  # Windows reaches WSL2's loopback.
        with suppress(OSError):
            subprocess.run([explorer, url], stdin=subprocess.DEVNULL, capture_output=True)
            return True
    # With no screen, Python would start a browser for text in this terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & os.environ.keys()
    return bool(has_screen) and webbrowser.open(url)
