"""Runs a plan's kernels on a device, and wipes its memory."""

import time
from contextlib import suppress

from gpumarket.machine.prover.device import Buffer, CannotProve, Device, OutOfMemory
from gpumarket.proof.card import Engine
from gpumarket.proof.plan import PAGE_BYTES, PANEL, PATCH, Plan

SPARE_BYTES = 2**28  # Left free, so that the desktop can still open a window.

_LAUNCH_S = 0.025  # Windows resets a card whose kernel runs for 2 s, and a desktop stutters long before that.
_BAND = 16  # The panels of the left factor that are held at a time.
_PARTS = 8
_GROUP_WALKS = 8
_THREADS = {"expand": 128, "multiply": 256, "fill": 128, "walk": 128}
_WIPE_BYTES = 2**26


class KernelEngine:
    """An `Engine`. It holds the factors from the start, and lets them go to make room for the table."""

    def __init__(self, device: Device, plan: Plan) -> None:
        self._device = device
        self._plan = plan
        self._groups_at_once = dict.fromkeys(_THREADS, 8)
        self._held: list[Buffer] = []
        panel_bytes = 4 * PANEL * plan.depth
        self._hold(
            32, plan.patches, min(_BAND * PANEL, plan.side) // PANEL * panel_bytes, self._panels * panel_bytes
        )

    @property
    def _panels(self) -> int:
        return self._plan.side // PANEL

    def multiply(self, key: bytes) -> bytes:
        (keys, marks, left, right), plan = self._held, self._plan
        self._device.write(keys, key)
        self._run("expand", self._panels * plan.depth // 32, keys, right, 1, 0, plan.depth)
        for first in range(0, self._panels, _BAND):
            band = min(_BAND, self._panels - first)
            self._run("expand", band * plan.depth // 32, keys, left, 0, first, plan.depth)
            self._run(
                "multiply",
                band * self._panels,
                left,
                right,
                marks,
                first,
                band,
                plan.depth,
                plan.side // PATCH,
            )
        return self._device.read(marks, plan.patches)

    def fill(self, key: bytes) -> None:
        plan = self._plan
        pages = [len(range(part, plan.pages, _PARTS)) for part in range(_PARTS)]
        self._hold(32, plan.walks + _GROUP_WALKS, *(max(1, count) * PAGE_BYTES for count in pages))
        keys, _, *parts = self._held
        self._device.write(keys, key)
        for which, part in enumerate(parts):
            self._run("fill", pages[which], keys, part, which, plan.passes)

    def walk(self, key: bytes) -> bytes:
        (keys, marks, *parts), plan = self._held, self._plan
        self._device.write(keys, key)
        self._run("walk", -(-plan.walks // _GROUP_WALKS), keys, marks, plan.rows, plan.steps, *parts)
        return self._device.read(marks, plan.walks)

    def close(self) -> None:
        while self._held:
            self._device.release(self._held.pop())

    def _hold(self, *sizes: int) -> None:
        """Replaces its buffers. It checks for room first, since a driver may spill into the host's memory."""
        self.close()
        if sum(sizes) > (room := self._device.free_bytes() - SPARE_BYTES):
            raise CannotProve(
                f"the proof needs {sum(sizes) // 2**20:,} MB of the card, which has {max(0, room) // 2**20:,} MB "
                "to spare."
            )
        self._held.extend(map(self._device.allocate, sizes))

    def _run(self, kernel: str, groups: int, *arguments: int | Buffer) -> None:
        """In launches whose size follows the card's speed."""
        first = 0
        while first < groups:
            at_once, began_s = self._groups_at_once[kernel], time.monotonic()
            count = min(at_once, groups - first)
            self._device.launch(kernel, count, _THREADS[kernel], first, *arguments)
            took_s = time.monotonic() - began_s
            if took_s > 4 * _LAUNCH_S:
                self._groups_at_once[kernel] = max(8, count // 2)
            elif took_s < _LAUNCH_S and count == at_once:
                self._groups_at_once[kernel] = 2 * count
            first += count


def try_kernels(device: Device) -> None:
    """Compiles them before any round is timed, and finds a driver that computes something else."""
    from gpumarket.proof.reference import ReferenceEngine

    def results(engine: Engine) -> tuple[bytes, bytes]:
        product = engine.multiply(bytes(range(32)))
        engine.fill(bytes(range(1, 33)))
        return product, engine.walk(bytes(range(2, 34)))

    plan = Plan(cards=1, side=PANEL, pages=9, walks=20, depth=64, passes=2, steps=4)
    found = results(engine := KernelEngine(device, plan))
    engine.close()
    if found != results(ReferenceEngine(plan)):
        raise CannotProve(
            f"{device.name} computes wrong results. Update its driver, and undo any overclocking."
        )


def wipe(device: Device, most_bytes: int | None) -> int:
    """Returns how many bytes it overwrote. It keeps them all, or the driver would hand out the same again."""
    if device.shares_host_memory:  # The operating system clears that.
        return 0
    room, wiped = device.free_bytes() - SPARE_BYTES, 0
    room = min(room, most_bytes or room) // 4 * 4
    with suppress(OutOfMemory):
        while wiped < room:
            device.zero(buffer := device.allocate(min(_WIPE_BYTES, room - wiped)))
            wiped += buffer.size
    return wiped
