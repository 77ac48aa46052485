"""From what Windows shows of its programs to what the node is told. The node judges whether that is a game."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpumarket.schema.companion import ReportJson

_MOST_NAMED = 64  # For each figure, the programs that use the most.

# A counter's instance, such as pid_9524_luid_0x00000000_0x000095CA_phys_0_eng_0_engtype_3D. Memory has no engine.
_INSTANCE = re.compile(r"pid_(\d+)_luid_(0x\w+?_0x\w+?_phys_\d+)(?:_eng_(\d+)_engtype_(.*))?", re.IGNORECASE)
# A job's load shows as that of WSL's virtual machine, or of the kernel on its behalf.
_WSL = frozenset("system vmmem vmmemwsl vmwp vmcompute wsl wslhost wslrelay wslservice msrdc".split())
# These draw the desktop, or like NVIDIA's replay and a live wallpaper, use the card all day.
_DESKTOP = frozenset(
    """dwm csrss explorer logonui winlogon lockapp shellhost shellexperiencehost startmenuexperiencehost searchhost
    searchapp textinputhost applicationframehost systemsettings taskmgr widgets nvcontainer nvdisplay.container
    wallpaper32 wallpaper64 webwallpaper32 lively""".split()
) | {"nvidia overlay", "nvidia share", "nvidia app"}


class Counters(NamedTuple):
    """Each by the name of its instance."""

    engine_percent: Mapping[str, float]  # \GPU Engine(*)\Utilization Percentage
    memory_bytes: Mapping[str, float]  # \GPU Process Memory(*)\Dedicated Usage


class Observation(NamedTuple):
    processes: Mapping[int, str]  # The name of each, by its id.
    steam_app: int  # Steam's RunningAppID, or 0.
    counters: Counters | None


def report_of(seen: Observation, watch_for: Collection[str]) -> ReportJson:
    names = {pid: name.lower().removesuffix(".exe")[:64] for pid, name in seen.processes.items()}
    running = {name.replace(" ", "") for name in names.values()}
    report: ReportJson = {
        # A Steam that crashed leaves its value behind.
        "steam": bool(seen.steam_app) and "steam" in running,
        "programs": [
            pattern
            for pattern in watch_for
            if any(fnmatchcase(name, pattern.replace(" ", "")) for name in running)
        ],
    }
    if seen.counters is None:
        return report
    loads, encoders, memory = Counter[str](), Counter[str](), Counter[str]()
    for name, kind, percent in _by_engine(seen.counters.engine_percent, names):
        if "encode" in kind:
            encoders[name] = max(encoders[name], min(100, round(percent)))
        elif not kind.startswith(("video", "copy", "security")):  # A film is no reason to end a lease.
            loads[name] = max(loads[name], min(100, round(percent)))
    for name, _, held in _by_engine(seen.counters.memory_bytes, names):
        memory[name] = max(memory[name], round(held / 2**20))
    return report | {
        "load_percent": _most(loads),
        "encoder_percent": _most(encoders),
        "memory_mb": _most(memory),
    }


def _by_engine(values: Mapping[str, float], names: Mapping[int, str]) -> Iterator[tuple[str, str, float]]:
    """Each program, a kind of engine, and what all of its processes take of one such engine on one card."""
    sums: dict[tuple[str, str, str, str], float] = {}
    for instance, value in values.items():
        found = _INSTANCE.fullmatch(instance)
        name = names.get(int(found[1])) if found else None  # One with no name may be the virtual machine.
        if found and name and name not in _WSL and name not in _DESKTOP and 0 < value < 2**50:
            place = (name, (found[4] or "").lower(), found[2].lower(), found[3])
            sums[place] = sums.get(place, 0) + value
    return ((name, kind, value) for (name, kind, *_), value in sums.items())


def _most(figures: Counter[str]) -> dict[str, int]:
    return dict((+figures).most_common(_MOST_NAMED))
