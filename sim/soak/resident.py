"""A daemon that stays for the whole soak, and what it uses."""

import sqlite3
from contextlib import ExitStack, closing
from typing import NamedTuple

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from gpumarket.client.home import Daemon, Home
from gpumarket.client.transport.address import Address
from gpumarket.daemon.launch import Launch
from sim.evidence import Json

NODE: Json = {"market": "soak", "listen": "/ip4/127.0.0.1/tcp/0", "ask_ttl": "30s"}

_LEASES = {
    "node": "SELECT count(*), count(*) FILTER (WHERE open AND state = 'ended') FROM leases",
    "hub": "SELECT count(*), 0 FROM holds",
}


class Use(NamedTuple):
    resident_kb: int
    memory_kb: int  # Without the pages of files, which the kernel takes back as it likes.
    tasks: int
    threads: int
    descriptors: int
    database_kb: int
    other_files_kb: int  # All the rest of its home, with the write-ahead log.
    leases: int
    unsettled: int  # Of those, the ended ones whose seller is gone.


class Resident:
    def __init__(self, stack: ExitStack, home: Home, settings: Json, daemon: Daemon = "node") -> None:
        self.home = home
        self.name = home.path.name
        self._daemon = daemon
        self._launch = Launch(home, settings, daemon, tethered=True)
        stack.callback(self._launch.stop)
        self.process = psutil.Process(self._launch.process.pid)

    def wait_until_ready(self) -> None:
        self._launch.wait_until_ready()
        self.address = Address.of(self.home, self._daemon)

    def connect(self) -> httpx.Client:
        headers = {"authorization": f"Bearer {self.address.token}"}
        return httpx.Client(base_url=self.address.url, headers=headers, verify=False, trust_env=False)

    def use(self) -> Use:
        database = self.home.path / f"{self._daemon}.db"
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
            (size,) = db.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()
            leases, unsettled = db.execute(_LEASES[self._daemon]).fetchone()
        others = (path for path in self.home.path.rglob("*") if path != database and path.suffix != ".draft")
        memory = self.process.memory_info()
        return Use(
            memory.rss // 1024,
            (memory.rss - memory.shared) // 1024,
            self._tasks(),
            self.process.num_threads(),
            self.process.num_fds(),
            size // 1024,
            sum(path.stat().st_size for path in others) // 1024,
            leases,
            unsettled,
        )

    def tracebacks(self) -> list[str]:
        return self.home.log_file(self._daemon).read_text(errors="replace").split("Traceback")[1:]

    def _tasks(self) -> int:
        with self.connect() as http:
            if self._daemon == "hub":
                return int(http.get("/status").json()["tasks"])
            families = text_string_to_metric_families(http.get("/metrics").text)
        return next(int(family.samples[0].value) for family in families if family.name == "gpumarket_tasks")
