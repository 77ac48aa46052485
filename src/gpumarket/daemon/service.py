"""Starting a home's node and hub with the machine, as services of the user's own systemd."""

import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_config_path

from gpumarket.client.home import Daemon, Home
from gpumarket.daemon.launch import START_WITHIN_S, Launch, command_in, stop_daemon
from gpumarket.daemon.lock import holder
from gpumarket.machine.host import is_wsl
from gpumarket.records.errors import BadInput, CannotDo, printable

_SETTINGS: dict[Daemon, str] = {"hub": "hub.toml", "node": "config.toml"}  # In the order in which they start.
_WORDS: dict[Daemon, list[str]] = {"hub": ["hub", "up"], "node": ["up"]}
_UNIT = """\
[Unit]
Description=gpumarket {daemon}
{after}
[Service]
Type=notify
ExecStart={command}
Environment={environment}
Restart=on-failure
RestartSec=5
TimeoutStartSec={start_s}
# Jobs outlive a restart of their node, and end by themselves at their paid deadline.
KillMode=process
Delegate=yes

[Install]
WantedBy=default.target
"""


@dataclass(frozen=True)
class Unit:
    """A unit that `install` has written."""

    path: Path
    python: str
    home: Home
    daemon: Daemon


def unit_path(home: Home, daemon: Daemon) -> Path:
    is_usual = home == Home.usual()
    mark = "" if is_usual else "-" + hashlib.sha256(os.fsencode(home.path.resolve())).hexdigest()[:8]
    return _units_folder() / f"gpumarket-{daemon}{mark}.service"


def installed_units() -> list[Unit]:
    """Those of every home, hubs first."""
    units = []
    for daemon in _SETTINGS:
        for path in sorted(_units_folder().glob(f"gpumarket-{daemon}*.service")):
            with suppress(OSError, ValueError, IndexError):  # One that was rewritten by hand is its owner's.
                line = re.findall("^ExecStart=(.*)", path.read_text(encoding="utf-8"), re.MULTILINE)[0]
                words = shlex.split(line.replace("%%", "%").replace("$$", "$"))
                units.append(Unit(path, words[0], Home(Path(words[words.index("--home") + 1])), daemon))
    return units


def units_of(home: Home) -> dict[Daemon, str]:
    """One for each daemon that has been started here before, and so has settings."""
    if not (daemons := [daemon for daemon, name in _SETTINGS.items() if (home.path / name).exists()]):
        raise CannotDo(
            "no_node", f"{home.path} has no settings yet. Run `gpumarket up` once, with your options."
        )
    environment = [
        f"{name}={os.environ[name]}" for name in ("PATH", "LD_LIBRARY_PATH") if os.environ.get(name)
    ]
    return {
        daemon: _UNIT.format(
            daemon=daemon,
            after=f"After={unit_path(home, 'hub').name}\n" if daemon != daemons[0] else "",
            command=_quoted(command_in(home, *_WORDS[daemon], "--foreground")).replace("$", "$$"),
            environment=_quoted(environment),
            start_s=START_WITHIN_S,
        )
        for daemon in daemons
    }


def install(home: Home) -> list[Daemon]:
    """A daemon that runs already is handed over. If systemd cannot start it, it is brought back as it was."""
    units = units_of(home)
    _require_systemd()
    for daemon, text in units.items():
        unit_path(home, daemon).parent.mkdir(parents=True, exist_ok=True)
        unit_path(home, daemon).write_text(text, encoding="utf-8")
    _systemctl("daemon-reload")
    for daemon in units:
        name, was_running = unit_path(home, daemon).name, holder(home.path, daemon)
        _systemctl("enable", name)
        if was_running:
            stop_daemon(home, daemon)
        try:
            _systemctl("restart", name)
        except CannotDo as error:
            remove(unit_path(home, daemon))
            if was_running:
                Launch(home, {}, daemon).wait_until_ready()
            raise CannotDo(
                error.code, f"{error} See `journalctl --user -u {name}`. It is not installed."
            ) from None
    return list(units)


def uninstall(home: Home) -> list[Daemon]:
    installed = [daemon for daemon in reversed(_SETTINGS) if unit_path(home, daemon).exists()]
    for daemon in installed:
        _require_systemd()
        remove(unit_path(home, daemon))
    return installed


def linger() -> bool:
    """Without this, a user's services start at login and stop at logout."""
    with suppress(CannotDo):
        _run("loginctl", "--no-ask-password", "enable-linger")
        return True
    return False


def is_active(unit: Unit) -> bool:
    """A daemon that has a unit may still have been started by hand."""
    with suppress(CannotDo):
        _systemctl("is-active", unit.path.name)
        return True
    return False


def restart(unit: Unit) -> None:
    _systemctl("restart", unit.path.name)


def remove(path: Path) -> None:
    _systemctl("disable", "--now", path.name)
    path.unlink()
    _systemctl("daemon-reload")


def _units_folder() -> Path:
    return user_config_path() / "systemd/user"


def _require_systemd() -> None:
    try:
        _systemctl("show-environment")
    except CannotDo as error:
        mend = (
            "Put systemd=true under [boot] in /etc/wsl.conf."
            if is_wsl()
            else "Have your system run `gpumarket up`."
        )
        raise CannotDo("no_systemd", f"this user has no systemd to talk to: {error} {mend}") from None


def _systemctl(*arguments: str) -> None:
    _run("systemctl", "--user", *arguments)


def _run(*command: str) -> None:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=5 * START_WITHIN_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        raise CannotDo("service", f"{command[0]} is not installed, or does not answer.") from None
    if done.returncode:
        first = (done.stderr.strip() or f"{command[0]} failed").splitlines()[0]
        raise CannotDo("service", f"{printable(first).rstrip('.')}.")


def _quoted(words: Iterable[str]) -> str:
    quoted = []
    for word in words:
        if not word.isprintable():
            raise BadInput(f"{printable(word)} has a character that a unit of systemd cannot hold.")
        quoted.append('"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"')
    return " ".join(quoted)
