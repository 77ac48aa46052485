"""Starting and stopping a daemon, from the outside."""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress

import psutil

from gpumarket.client.home import Daemon, Home
from gpumarket.daemon.lock import already_running, holder
from gpumarket.records.errors import BadInput, CannotDo

START_WITHIN_S = 120
STOP_WITHIN_S = 10


class Launch:
    """A daemon on its way up. A tethered one stops by itself when this process ends, however that happens."""

    def __init__(
        self,
        home: Home,
        changes: Mapping[str, object],
        daemon: Daemon = "node",
        *,
        tethered: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        home.create()
        if holder(home.path, daemon):
            raise already_running(home.path, daemon)
        self.home = home
        self._daemon = daemon
        with os.fdopen(
            os.open(home.log_file(daemon), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab"
        ) as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gpumarket.daemon.process"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=home.path,
                env=variables,
                start_new_session=True,
            )
        assert self.process.stdin
        order = {"home": str(home.path), "daemon": daemon, "changes": changes, "tethered": tethered}
        self.process.stdin.write(json.dumps(order).encode() + b"\n")
        self.process.stdin.flush()

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        with self.process.stdout as pipe:
            line = pipe.readline() if select.select([pipe], [], [], START_WITHIN_S)[0] else b""
        if not line:
            self.stop()
            log = self.home.log_file(self._daemon)
            raise CannotDo("not_started", f"the {self._daemon} did not start. {log} says why.")
        if outcome := json.loads(line):
            self.process.wait()
            error, code = outcome["error"], outcome["code"]
            raise BadInput(error, code) if outcome["bad_input"] else CannotDo(code, error)

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(STOP_WITHIN_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            if pipe:
                pipe.close()


def stop_daemon(home: Home, daemon: Daemon) -> int:
    """Returns the id that the process had. One that hangs is killed, which loses nothing it acknowledged."""
    pid = holder(home.path, daemon)
    if pid is None:
        raise CannotDo(f"no_{daemon}", f"no {daemon} is running for {home.path}.")
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        for stop in (process.terminate, process.kill):
            stop()
            deadline = time.monotonic() + STOP_WITHIN_S
            while time.monotonic() < deadline:
                if process.status() == psutil.STATUS_ZOMBIE:
                    return pid
                time.sleep(0.02)
    return pid
