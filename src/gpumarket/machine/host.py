"""This machine, apart from its cards."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

from gpumarket.ports.rig import Host

_WSL_LIBRARIES = "/usr/lib/wsl/lib"


def is_wsl() -> bool:
    return "WSL_DISTRO_NAME" in os.environ or "microsoft" in platform.release().lower()


def driver_environment() -> dict[str, str]:
    """For a process that loads a card's driver."""
    env = dict(os.environ)
    if is_wsl():
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, (env.get("LD_LIBRARY_PATH"), _WSL_LIBRARIES)))
    return env


def describe_host() -> Host:
    model = None
    with suppress(OSError):
        model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Host(
        os=platform.system().lower(),
        arch=platform.machine(),
        cpu=" ".join(model[1].split())[:128] if model else None,
        vcpu=os.cpu_count() or 1,
        ram_mb=psutil.virtual_memory().total // 2**20,
        is_wsl=is_wsl(),
    )
