"""AMD's cards, through the files of the kernel's amdgpu driver. It needs no ROCm."""

import os
import re
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpumarket.lease.gauges import Gauges
from gpumarket.machine.processes import Census
from gpumarket.machine.sensors import Finder, Sensor, Unusable, Use, name_by_pci_id
from gpumarket.ports.rig import Card, Reading

_AMD = 0x1002
_MOST_INTEGRATED_MB = 2048  # Graphics inside a processor report a small piece of the machine's memory.
_FIELD = re.compile(r"^drm-([\w-]+):\s+(\d+)(?: (\w+))?$", re.MULTILINE)
_UNIT_BYTES = {"KiB": 2**10, "MiB": 2**20}


def amd_finders(root: Path = Path("/")) -> list[Finder]:
    nodes = sorted((root / "sys/class/drm").glob("renderD*"))
    ours = [node for node in nodes if _number(node / "device/vendor", 16) == _AMD]
    return [partial(_find, root, node, index) for index, node in enumerate(ours)]


def _find(root: Path, node: Path, index: int) -> list[Sensor]:
    device = (node / "device").resolve()
    vram_mb, name = (_number(device / "mem_info_vram_total") or 0) // 2**20, _name(root, device)
    if vram_mb <= _MOST_INTEGRATED_MB:
        raise Unusable(f"{name} is passed over: with {vram_mb} MiB, it looks like integrated graphics.")
    hwmon = next(iter(sorted(device.glob("hwmon/hwmon*"))), device)
    limit_uw, unique = _number(hwmon / "power1_cap"), _text(device / "unique_id")
    card = Card(
        id=f"GPU-{unique}" if unique else f"amd-{device.name}",
        vendor="AMD",
        name=name,
        devices=(f"amd.com/gpu={index}", f"/dev/dri/{node.name}"),
        vram_mb=vram_mb,
        power_limit_w=-(-limit_uw // 10**6) if limit_uw else None,
        bus=device.name,
        driver=_text(root / "sys/module/amdgpu/version"),
    )
    return [Sensor(card, _Reader(root, node, device, hwmon).read)]


def _name(root: Path, device: Path) -> str:
    """One device id serves several products, which libdrm's list tells apart by their revision."""
    number, revision = _number(device / "device", 16) or 0, _number(device / "revision", 16) or 0
    listed = re.search(
        rf"^{number:04X},\s*{revision:02X},\s*(.+)$",
        _text(root / "usr/share/libdrm/amdgpu.ids") or "",
        re.MULTILINE,
    )
    name = (listed and listed[1]) or name_by_pci_id(_AMD, number, root) or _text(device / "product_name")
    return "AMD " + (name or "Graphics Device").removeprefix("AMD ").strip()


class _Reader:
    def __init__(self, root: Path, node: Path, device: Path, hwmon: Path) -> None:
        self._proc = root / "proc"
        self._node = node
        self._device = device
        self._hwmon = hwmon
        self._paths = {f"/dev/dri/{each.name}" for each in (node, *device.glob("drm/card*"))}
        self._errors = self._count_errors()
        self._holders = Census(self._descriptors, self._proc)
        self._busy: dict[int, tuple[int, Counter[str]]] = {}  # When each process was last looked at.

    def read(self) -> tuple[Reading, list[Use] | None]:
        device, hwmon = self._device, self._hwmon
        if not (self._node / "device/vendor").exists():
            return Reading(error="it is no longer on the bus", is_gone=True), None
        gauges = Gauges(
            _number(device / "gpu_busy_percent"),
            _scaled(device / "mem_info_vram_used", 2**20),
            _scaled(device / "mem_info_vram_total", 2**20),
            _scaled(hwmon / "temp1_input", 1000),
            _scaled(hwmon / "power1_average", 10**6) or _scaled(hwmon / "power1_input", 10**6),
        )
        before, self._errors = self._errors, self._count_errors()
        error = "it had an error that could not be corrected" if self._errors > before else None
        holders = {pid: found for pid, found in self._holders.look().items() if found}
        self._busy = {pid: seen for pid, seen in self._busy.items() if pid in holders}
        uses = [self._use(pid, descriptors) for pid, descriptors in holders.items()]
        return Reading(gauges, slowdown_c=_scaled(hwmon / "temp1_crit", 1000), error=error), uses

    def _descriptors(self, pid: int) -> list[Path]:
        found = []
        with suppress(OSError), os.scandir(self._proc / str(pid) / "fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    if os.readlink(entry.path) in self._paths:  # noqa: PTH115
                        found.append(self._proc / str(pid) / "fdinfo" / entry.name)
        return found

    def _use(self, pid: int, descriptors: list[Path]) -> Use:
        """The kernel counts each engine's nanoseconds for each client, and a client may be open twice."""
        clients = {}
        for path in descriptors:
            fields = {
                key: int(n) * _UNIT_BYTES.get(unit, 1) for key, n, unit in _FIELD.findall(_text(path) or "")
            }
            clients[fields.get("client-id")] = Counter(fields)
        now_ns, total = time.monotonic_ns(), sum(clients.values(), Counter[str]())
        then_ns, before = self._busy.get(pid, (0, total))
        self._busy[pid] = (now_ns, total)
        load, encoder = (
            min(100, max(0, *(100 * (total[key] - before[key]) // (now_ns - then_ns) for key in engines)))
            for engines in (("engine-gfx", "engine-compute"), ("engine-enc", "engine-enc_1"))
        )
        return Use(pid, load, encoder, (total["memory-vram"] or total["resident-vram"]) // 2**20)

    def _count_errors(self) -> int:
        text = " ".join(_text(path) or "" for path in self._device.glob("ras/*_err_count"))
        return sum(map(int, re.findall(r"\bue: (\d+)", text)))


def _text(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip() or None
    except OSError:  # Also for a card that is powered down.
        return None


def _number(path: Path, base: int = 10) -> int | None:
    try:
        return int(_text(path) or "", base)
    except ValueError:
        return None


def _scaled(path: Path, unit: int) -> int | None:
    return None if (number := _number(path)) is None else max(0, round(number / unit))
