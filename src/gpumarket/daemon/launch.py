"""Starting and stopping a daemon, from the outside."""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from gpumarket.client.home import Daemon, Home, command_for
from gpumarket.daemon.lock import already_running, holder
from gpumarket.records.errors import BadInput, CannotDo

START_WITHIN_S = 120  # For each stage.
STOP_WITHIN_S = 10

_SLOW_S = 5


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

    def wait_until_ready(self, on_slow: Callable[[str], None] = lambda _: None) -> list[str]:
        """Returns its warnings. `on_slow` hears of each stage that takes a while."""
        assert self.process.stdout
        stage, warnings = "starting Python", []
        with self.process.stdout as pipe:
            while True:
                line = _read_line(pipe.fileno(), _SLOW_S)
                if line is None:
                    on_slow(stage)
                    line = _read_line(pipe.fileno(), START_WITHIN_S - _SLOW_S)
                if not line:
                    raise self._give_up(stage, has_ended=line is not None)
                news = json.loads(line)
                if "stage" in news:
                    stage = news["stage"]
                elif "warning" in news:
                    warnings.append(news["warning"])
                elif "error" in news:
                    self.process.wait()
                    error, code = news["error"], news["code"]
                    raise BadInput(error, code) if news["bad_input"] else CannotDo(code, error)
                else:
                    return warnings

    def stop(self) -> int:
        """Returns its exit status."""
        self.process.terminate()
        try:
            status = self.process.wait(STOP_WITHIN_S)
        except subprocess.TimeoutExpired:
            self.process.kill()
            status = self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            if pipe:
                pipe.close()
        return status

    def _give_up(self, stage: str, *, has_ended: bool) -> CannotDo:
        status, daemon = self.stop(), self._daemon
        if has_ended:
            how = f"was killed by signal {-status}" if status and status < 0 else "ended"
            cause = f"it {how} while it was {stage}."
        else:
            cause = (
                f"after {START_WITHIN_S} s it was still {stage}, so it was stopped. "
                f"{command_for(daemon, 'up --foreground')} waits without a limit."
            )
        return CannotDo(
            "not_started", f"the {daemon} did not start: {cause} Its log is {self.home.log_file(daemon)}."
        )


def _read_line(pipe: int, within_s: float) -> bytes | None:
    """None if nothing came. Each line is written whole, and a buffer would hide the next one from `select`."""
    if not select.select([pipe], [], [], within_s)[0]:
        return None
    line = b""
    while not line.endswith(b"\n") and (byte := os.read(pipe, 1)):
        line += byte
    return line


def command_in(home: Home, *words: str) -> list[str]:
    """This very program, whatever is on the PATH of whoever runs that."""
    return [sys.executable, "-P", "-m", "gpumarket", "--home", str(home.path), *words]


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
