"""Real daemons for a benchmark, stopped when it is over."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TypeVar

import psutil

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.daemon.launch import Launch

T = TypeVar("T")

MARKET = "bench"


def new_folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumarket-bench-")))


def start_node(
    stack: ExitStack,
    folder: Path,
    peers: list[str],
    variables: Mapping[str, str] | None = None,
    **more: object,
) -> Client:
    settings = {"market": MARKET, "listen": "/ip4/127.0.0.1/tcp/0", "peers": peers, **more}
    launch = Launch(Home(folder), settings, tethered=True, variables=variables)
    stack.callback(launch.stop)
    launch.wait_until_ready()
    return stack.enter_context(closing(Client.of(launch.home)))


def start_liar(stack: ExitStack, folder: Path, peers: list[str], lie: str) -> Client:
    """A daemon that lying/sitecustomize.py has changed."""
    here = Path(__file__).parent
    path = os.pathsep.join(
        filter(None, [str(here / "lying"), str(here.parents[1]), os.environ.get("PYTHONPATH")])
    )
    return start_node(stack, folder, peers, {**os.environ, "PYTHONPATH": path, "GPUMARKET_LIE": lie})


def processor_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:4])


def with_children(process: psutil.Process) -> tuple[float, int]:
    """The processor time and the resident bytes of a daemon, with those of the child that checks signatures."""
    family = [process, *process.children()]
    return sum(map(processor_s, family)), sum(each.memory_info().rss for each in family)


def process_of(node: Client) -> psutil.Process:
    return psutil.Process(node.status()["pid"])


def until(look: Callable[[], T | None], every_s: float = 0.05) -> T:
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every_s)
    return found
