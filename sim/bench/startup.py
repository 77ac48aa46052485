"""`gpumarket status` as a whole process, beside one that only imports httpx. They take turns."""

import subprocess
import sys
import time
from contextlib import ExitStack

from sim.bench.baselines import at, beside
from sim.bench.nodes import new_folder, start_node
from sim.evidence import Json

# httpx also imports its own command line, wherever click, rich and pygments happen to be installed.
_LEAN = "import sys; sys.modules['httpx._main'] = None; import httpx"


def measure_startup(rounds: int) -> Json:
    with ExitStack() as stack:
        start_node(stack, home := new_folder(stack) / "node", [])
        commands = (("-m", "gpumarket", "--home", str(home), "status"), ("-c", "import httpx"), ("-c", _LEAN))
        ours_ms, bare_ms, lean_ms = zip(*([*map(_run_ms, commands)] for _ in range(rounds)), strict=True)
    return {"status": beside(ours_ms, bare_ms), "httpx_without_its_command_ms": at(0.5, lean_ms)}


def _run_ms(arguments: tuple[str, ...]) -> float:
    began = time.perf_counter()
    # With a timeout it would poll, in steps of up to 50 ms.
    subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - began)
