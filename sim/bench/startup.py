"""Everyday commands as whole processes, beside the least that a Python client of a JSON API imports."""

import os
import subprocess
import sysconfig
import time
import venv
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import gpumarket
from sim.bench.baselines import beside
from sim.bench.nodes import new_folder, start_node, until
from sim.evidence import Json
from sim.market import offer

_BASELINE = "import json, http.client"
_SCRIPT = "from gpumarket.cli.main import main; main()"  # As the installed command does.
_COMMANDS = {
    "status": "status",
    "status_json": "status --json",
    "search": "search --gpu T4",
    "rent": "rent --gpu T4",
    "leases": "leases",
}


def measure_startup(rounds: int) -> Json:
    """They take turns. A first round, which is not counted, caches the bytecode."""
    with ExitStack() as stack:
        folder = new_folder(stack)
        python, variables = _installed(folder)
        seller = start_node(stack, folder / "seller", [])
        buyer = start_node(stack, folder / "gpumarket", seller.status()["addrs"])
        seller.sell({"offers": offer("T4")})
        commands = {name: [_SCRIPT, *words.split()] for name, words in _COMMANDS.items()}
        times_ms: dict[str, list[float]] = {name: [] for name in ("baseline", *commands)}
        for _ in range(1 + rounds):
            until(lambda: buyer.search({}))
            for name, times in times_ms.items():
                times.append(_run_ms([python, "-P", "-c", *commands.get(name, [_BASELINE])], variables))
            buyer.release(buyer.leases(live=True)[0]["id"])
    return {name: beside(times_ms[name][1:], times_ms["baseline"][1:]) for name in commands}


def _installed(folder: Path) -> tuple[str, dict[str, str]]:
    """A Python as a user has it: it caches bytecode, runs no tool's .pth file, and finds the usual home."""
    venv.create(place := folder / "env", symlinks=True)
    paths = (Path(gpumarket.__file__).parents[1], sysconfig.get_path("purelib"))
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(place)}))
    (packages / "gpumarket.pth").write_text("".join(f"{path}\n" for path in paths))
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GPUMARKET"))}
    own = {"PYTHONPYCACHEPREFIX": str(folder / "bytecode"), "XDG_DATA_HOME": str(folder)}
    return str(place / "bin/python"), kept | own


def _run_ms(command: Sequence[str], variables: Mapping[str, str]) -> float:
    began = time.perf_counter()
    # With a timeout it would poll, in steps of up to 50 ms.
    subprocess.run(command, capture_output=True, check=True, env=variables)
    return 1000 * (time.perf_counter() - began)
