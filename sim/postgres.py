"""A real PostgreSQL server in a temporary folder, on loopback, for tests and benchmarks."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
import psycopg

PASSWORD = "open sesame/7f3a@hub"
MISSING = "it needs PostgreSQL's server: apt install postgresql"

_START_WITHIN_S = 120


def programs() -> Path | None:
    """Debian keeps them off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return Path(found[0]).resolve().parent if found[0] else None


class Server:
    """Its databases belong to an ordinary user with a password, as an operator's would."""

    def __init__(self, folder: Path, is_durable: bool) -> None:
        found = programs()
        assert found, MISSING
        self.programs = found
        self._folder = folder
        self._names = count()
        self._user: dict[str, Any] = {}
        if os.getuid() == 0:  # It does not run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": folder,
            "fsync": "on" if is_durable else "off",
        }
        options = [
            "-N",
            "-U",
            "admin",
            "-E",
            "UTF8",
            "--locale=C",
            "--auth-local=trust",
            "--auth-host=scram-sha-256",
        ]
        subprocess.run(
            [found / "initdb", *options, "data"], check=True, capture_output=True, cwd=folder, **self._user
        )

    def start(self) -> None:
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        with (self._folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [self.programs / "postgres", "-D", "data", *options],
                stderr=log,
                cwd=self._folder,
                **self._user,
            )
        deadline = time.monotonic() + _START_WITHIN_S
        while True:
            try:
                self.ask("SELECT 1")
                return
            except psycopg.OperationalError:
                assert self.process.poll() is None and time.monotonic() < deadline, self.log()
                time.sleep(0.05)

    def crash(self) -> None:
        """With no checkpoint and no goodbye, so its next start recovers from its log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def processes(self) -> list[psutil.Process]:
        first = psutil.Process(self.process.pid)
        return [first, *first.children()]

    def log(self) -> str:
        return (self._folder / "log").read_text()

    def ask(self, statement: str) -> list[tuple[Any, ...]]:
        """As its administrator."""
        with psycopg.connect(
            host=str(self._folder), port=self.port, user="admin", dbname="postgres", autocommit=True
        ) as admin:
            cursor = admin.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def new_database(self) -> str:
        """Its URL, with the password."""
        self.ask(f"CREATE DATABASE {(name := f'hub{next(self._names)}')} OWNER hub")
        return f"postgresql://hub:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"


@contextmanager
def running(*, is_durable: bool) -> Iterator[Server]:
    """One that is not durable survives its own crash, but not the machine's."""
    with tempfile.TemporaryDirectory(prefix="gpumarket-pg-", dir="/tmp") as folder:
        server = Server(Path(folder), is_durable)
        server.start()
        try:
            server.ask(f"CREATE ROLE hub LOGIN PASSWORD '{PASSWORD}'")
            yield server
        finally:
            server.crash()
