"""Cards for a machine that has none: the real nvidia-ml-py over a library that is built from nvml.c."""

import shutil
import subprocess
from pathlib import Path

Fields = dict[str, object]

GPU_IS_LOST = "!15"
UNKNOWN_ERROR = "!999"


def can_build() -> bool:
    return shutil.which("cc") is not None


def geforce(**changes: object) -> Fields:
    """An idle RTX 4090. A field that is None is unsupported."""
    card = {"name": "NVIDIA GeForce RTX 4090", "total_mb": 24564, "limit_mw": 450_000, "slowdown": 95}
    return {
        **card,
        "used_mb": 400,
        "load": 0,
        "celsius": 41,
        "power_mw": 21_000,
        "processes": "",
        "metered": 1,
        **changes,
    }


class Nvml:
    """A process that is given `env` sees these cards."""

    def __init__(self, folder: Path, *cards: Fields) -> None:
        folder.mkdir(exist_ok=True)
        library, self._path = folder / "libnvidia-ml.so.1", folder / "state"
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True
        )
        self.env = {"LD_LIBRARY_PATH": str(folder), "NVML_STATE": str(self._path)}
        self.env["GPUMARKET_LOCKS"] = str(folder / "locks")  # Other tests have cards with the same ids.
        self.install(*cards)

    def install(self, *cards: Fields) -> None:
        """A card's `slices` are fields too."""
        self._devices: dict[int, Fields] = {
            -1: {"init": 1, "driver": "580.65.06", "cuda": 13_000, "count": len(cards)}
        }
        for index, card in enumerate(cards):
            slices = card.get("slices")
            self._devices[index] = {
                "there": 1,
                "uuid": self.uuid(index),
                "bus": self.bus(index),
                **card,
                "slices": None,
            }
            for n, part in enumerate(slices if isinstance(slices, list) else ()):
                self._devices[100 * (index + 1) + n] = {"there": 1, "uuid": f"MIG-{index}-{n}", **part}
        self.set(-1)

    def set(self, device: int, **fields: object) -> None:
        """Device -1 is the driver."""
        self._devices[device] |= fields
        lines = [
            f"{number}.{name}={value}\n"
            for number, each in self._devices.items()
            for name, value in each.items()
            if value is not None
        ]
        self._path.with_suffix(".draft").write_text("".join(lines))
        self._path.with_suffix(".draft").replace(self._path)

    def use(self, device: int, *processes: tuple[int, int, int]) -> None:
        """Each is a process's id, its MiB and its load."""
        self.set(
            device,
            processes=" ".join(f"{pid}:{held_mb}:{load}:0" for pid, held_mb, load in processes),
            load=min(100, sum(load for *_, load in processes)),
            used_mb=400 + sum(held_mb for _, held_mb, _ in processes),
        )

    @staticmethod
    def uuid(index: int) -> str:
        return f"GPU-00000000-0000-0000-0000-{index:012}"

    @staticmethod
    def bus(index: int) -> str:
        return f"00000000:{index + 1:02X}:00.0"
