"""NVIDIA's cards, through NVML. Any field may be unsupported, and any call may hang."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gpumarket.lazy_imports import deferring
from gpumarket.lease.gauges import Gauges
from gpumarket.machine.sensors import Finder, Sensor, Unusable, Use, name_by_pci_id
from gpumarket.ports.rig import Card, Reading

with deferring(
    "ctypes.util"
):  # It imports that, and with it 2 MB of the standard library, and never calls it.
    import pynvml as nvml

_KIND = "nvidia.com/gpu"
# The driver samples each process between once and six times a second. A window that is a little longer always
# holds a sample, and is still too short for one spike to pass for sustained use.
_WINDOW_US = 1_100_000
_ECC_ERRORS = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
_XIDS_OF_PROGRAMS = (13, 31, 43, 45, 68, 109)  # A program's own faults, which say nothing about the card.


def nvidia_finders() -> list[Finder]:
    try:
        nvml.nvmlInit()
        return [partial(_find, index) for index in range(nvml.nvmlDeviceGetCount())]
    except nvml.NVMLError as error:
        if error.value == nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            raise Unusable("NVIDIA's driver was updated while it was running. Reboot.") from None
        if error.value != nvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            raise Unusable(f"NVIDIA's driver does not work: {error}.") from None
    if _has_nvidia_on_its_bus():
        raise Unusable("there is an NVIDIA card, but not NVIDIA's driver. Install it.")
    return []


def _find(index: int) -> list[Sensor]:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        card = _described(handle, index)
        if (_maybe(nvml.nvmlDeviceGetMigMode, handle) or [0])[0] != nvml.NVML_DEVICE_MIG_ENABLE:
            return [Sensor(card, _Reader(handle, handle).read)]
        places = range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle))
        slices = [s for n in places if (s := _maybe(nvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, n))]
        if not slices:
            raise Unusable(
                f"NVIDIA card {index} is in MIG mode, and has no slices. Make some with nvidia-smi."
            )
        return [
            Sensor(_sliced(card, each, f"{index}:{n}", len(slices)), _Reader(each, handle).read)
            for n, each in enumerate(slices)
        ]
    except nvml.NVMLError as error:
        raise Unusable(f"NVIDIA card {index} does not work: {error}.") from None


def _described(handle: Any, index: int) -> Card:
    pci = _maybe(nvml.nvmlDeviceGetPciInfo, handle)
    limit_mw = _maybe(nvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    uuid, name = _maybe(nvml.nvmlDeviceGetUUID, handle), _maybe(nvml.nvmlDeviceGetName, handle)
    if not name or "Graphics Device" in name:  # The driver is older than the card.
        device = pci.pciDeviceId >> 16 if pci else 0
        name = "NVIDIA " + (name_by_pci_id(0x10DE, device) or "Graphics Device")
    cuda = _maybe(nvml.nvmlSystemGetCudaDriverVersion)
    return Card(
        id=uuid or f"nvidia-{pci.busId if pci else index}",
        vendor="NVIDIA",
        name=name,
        devices=tuple(f"{_KIND}={each}" for each in (uuid, str(index)) if each),
        vram_mb=_memory_mb(handle)[1] or _unified_mb(name),
        power_limit_w=-(-limit_mw // 1000) if limit_mw else None,
        bus=pci.busId if pci else None,
        links=tuple(sorted(_links(handle))),
        driver=_maybe(nvml.nvmlSystemGetDriverVersion),
        runtime=f"CUDA {cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        shows_users=_processes(handle) is not None,
        meters_users=_samples(handle) is not None,
    )


def _sliced(whole: Card, handle: Any, place: str, among: int) -> Card:
    uuid, name = nvml.nvmlDeviceGetUUID(handle), _maybe(nvml.nvmlDeviceGetName, handle) or ""
    if not (profile := re.search(r"(\d+c\.)?\d+g\.\d+gb\S*", name)):
        raise Unusable(f"the driver does not name the profile of the MIG slice {place}.")
    return whole._replace(
        id=uuid,
        devices=(f"{_KIND}={uuid}", f"{_KIND}={place}"),
        vram_mb=_memory_mb(handle)[1],
        profile=profile[0],
        power_limit_w=whole.power_limit_w and -(-whole.power_limit_w // among),
        links=(),
        shows_users=_processes(handle) is not None,
        meters_users=_samples(handle) is not None,
    )


def _links(handle: Any) -> set[str]:
    ends = set()
    for link in range(nvml.NVML_NVLINK_MAX_LINKS):
        if _maybe(nvml.nvmlDeviceGetNvLinkState, handle, link) != nvml.NVML_FEATURE_ENABLED:
            continue
        kind = _maybe(nvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
        if kind == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends.add("switch")
        elif remote := _maybe(nvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
            ends.add(remote.busId)
    return ends


class _Reader:
    """A slice has its own memory and processes. Heat, power and errors are those of its whole card."""

    def __init__(self, handle: Any, whole: Any) -> None:
        self._handle = handle
        self._whole = whole
        self._slowdown_c = _maybe(
            nvml.nvmlDeviceGetTemperatureThreshold, whole, nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN
        )
        # A GeForce has neither, and need not be asked at each reading.
        self._has_ecc = _is_supported(nvml.nvmlDeviceGetTotalEccErrors, whole, *_ECC_ERRORS)
        self._remaps_rows = _is_supported(nvml.nvmlDeviceGetRemappedRows, whole)
        self._ecc_errors = self._count_ecc_errors()
        self._events = None
        with suppress(nvml.NVMLError):
            events = nvml.nvmlEventSetCreate()
            nvml.nvmlDeviceRegisterEvents(whole, nvml.nvmlEventTypeXidCriticalError, events)
            self._events = events

    def read(self) -> tuple[Reading, list[Use] | None]:
        try:
            load = _maybe(nvml.nvmlDeviceGetUtilizationRates, self._handle)
            power_mw = _maybe(nvml.nvmlDeviceGetPowerUsage, self._whole)
            gauges = Gauges(
                load.gpu if load else None,
                *_memory_mb(self._handle),
                _maybe(nvml.nvmlDeviceGetTemperature, self._whole, nvml.NVML_TEMPERATURE_GPU),
                None if power_mw is None else round(power_mw / 1000),
            )
            return Reading(gauges, slowdown_c=self._slowdown_c, error=self._error()), self._uses()
        except nvml.NVMLError as error:
            return Reading(error=f"the driver says: {error}", is_gone=True), None

    def _uses(self) -> list[Use] | None:
        if not (memory := _processes(self._handle)):
            return None if memory is None else []
        if (samples := _samples(self._handle)) is None:
            return [Use(pid, memory_mb=used_mb) for pid, used_mb in memory.items()]
        latest = {s.pid: (s.smUtil, s.encUtil) for s in sorted(samples, key=lambda s: s.timeStamp)}
        return [Use(pid, *latest.get(pid, (0, 0)), used_mb) for pid, used_mb in memory.items()]

    def _error(self) -> str | None:
        before, self._ecc_errors = self._ecc_errors, self._count_ecc_errors()
        if self._ecc_errors > before:
            return "its memory had an error that could not be corrected"
        if self._remaps_rows and (_maybe(nvml.nvmlDeviceGetRemappedRows, self._whole) or [0])[-1]:
            return "its memory has a fault that could not be mapped out"
        for _ in range(16):
            if not (self._events and (event := _maybe(nvml.nvmlEventSetWait, self._events, 0))):
                break
            if event.eventData not in _XIDS_OF_PROGRAMS:
                return f"the driver reported the error Xid {event.eventData}"
        return None

    def _count_ecc_errors(self) -> int:
        return (self._has_ecc and _maybe(nvml.nvmlDeviceGetTotalEccErrors, self._whole, *_ECC_ERRORS)) or 0


def _processes(handle: Any) -> dict[int, int | None] | None:
    """The MiB that each holds."""
    calls = (nvml.nvmlDeviceGetComputeRunningProcesses, nvml.nvmlDeviceGetGraphicsRunningProcesses)
    lists = [found for call in calls if (found := _maybe(call, handle)) is not None]
    held = {p.pid: p.usedGpuMemory and p.usedGpuMemory // 2**20 for found in lists for p in found}
    return held if lists else None


def _samples(handle: Any) -> list[Any] | None:
    """Of each process's load. None where the driver takes none."""
    try:
        return list(nvml.nvmlDeviceGetProcessUtilization(handle, time.time_ns() // 1000 - _WINDOW_US))
    except nvml.NVMLError as error:
        is_still = error.value in (nvml.NVML_SUCCESS, nvml.NVML_ERROR_NOT_FOUND)  # Nothing has run lately.
        return [] if is_still else None


def _memory_mb(handle: Any) -> tuple[int | None, int | None]:
    """In use, and in all. Only the second version of the call leaves out what the driver keeps for itself."""
    found = _maybe(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2)
    found = found or _maybe(nvml.nvmlDeviceGetMemoryInfo, handle)
    return (found.used // 2**20, found.total // 2**20) if found else (None, None)


def _unified_mb(name: str) -> int | None:
    """A GB10 has no memory of its own for the driver to report, and uses the host's."""
    return (
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20 if "GB10" in name.split() else None
    )


def _maybe(call: Callable[..., Any], *arguments: object) -> Any:
    """None for whatever this card or driver cannot say. Only a card that is out of order raises."""
    try:
        return call(*arguments)
    except nvml.NVMLError as error:
        if error.value in (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED):
            raise
    except nvml.NVMLLibraryMismatchError:
        pass
    return None


def _is_supported(call: Callable[..., Any], *arguments: object) -> bool:
    """Any other failure may pass."""
    try:
        call(*arguments)
    except nvml.NVMLError as error:
        return error.value not in (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    except nvml.NVMLLibraryMismatchError:
        return False
    return True


def _has_nvidia_on_its_bus() -> bool:
    with suppress(OSError):
        for device in Path("/sys/bus/pci/devices").iterdir():
            if ((device / "vendor").read_text(), (device / "class").read_text()[:4]) == ("0x10de\n", "0x03"):
                return True
    return False
