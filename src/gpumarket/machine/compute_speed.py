"""Measures a card with PyTorch, in whichever Python has that."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress

from gpumarket.records.errors import BadInput, CannotDo, printable

_HAS_TORCH = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
# The best of several products of two matrices, in true single precision.
_MEASURE = """
import time, torch
assert torch.cuda.device_count() == 1, "this PyTorch cannot use the card"
torch.set_float32_matmul_precision("highest")
size, best, until = 8192, float("inf"), time.monotonic() + 3
matrix = torch.randn(size, size, device="cuda")
while time.monotonic() < until:
    torch.cuda.synchronize()
    began = time.perf_counter()
    matrix @ matrix
    torch.cuda.synchronize()
    best = min(best, time.perf_counter() - began)
print(int(2 * size**3 / best / 1e9))
"""


def find_python(given: str | None) -> str | None:
    for program in [given] if given else filter(None, (sys.executable, shutil.which("python3"))):
        with suppress(OSError, subprocess.TimeoutExpired):
            if _run(program, _HAS_TORCH, {}).returncode == 0:
                return program
    if given:
        raise BadInput(f"--python: {given} cannot be run, or has no PyTorch.")
    return None


def measure_gflops(python: str, card_id: str) -> int:
    if not card_id.startswith(("GPU-", "MIG-")):
        raise CannotDo("no_compute", "it has no id by which PyTorch could be told to use it.")
    try:
        # ROCm reads CUDA's variable too, but only as positions among the cards that its own leaves.
        is_amd = card_id.count("-") == 1
        done = _run(python, _MEASURE, {"ROCR_VISIBLE_DEVICES" if is_amd else "CUDA_VISIBLE_DEVICES": card_id})
    except (OSError, subprocess.TimeoutExpired):
        raise CannotDo("no_compute", "PyTorch did not finish.") from None
    *_, last = ["it failed", *(done.stderr if done.returncode else done.stdout).strip().splitlines()]
    if done.returncode or not last.isdigit():
        raise CannotDo("no_compute", f"{printable(last)[:200]}.")
    return int(last)


def _run(python: str, source: str, env: dict[str, str]) -> "subprocess.CompletedProcess[str]":
    inherited = {key: value for key, value in os.environ.items() if not key.endswith("_VISIBLE_DEVICES")}
    return subprocess.run(
        [python, "-c", source],
        env=inherited | env,
        cwd="/",
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=120,
    )
