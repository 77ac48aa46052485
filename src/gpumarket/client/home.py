"""The folder that holds a node, a hub or one of each: keys, settings, databases and logs."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from gpumarket.records.errors import BadInput, CannotDo

Daemon = Literal["node", "hub"]


def command_for(daemon: Daemon, verb: str) -> str:
    return f"`gpumarket {verb}`" if daemon == "node" else f"`gpumarket hub {verb}`"


def require_linux(what: str) -> None:
    """Before anything that takes a daemon, or its home, to be on this machine."""
    if sys.platform != "linux":
        wsl = " To run one in WSL2 on this PC, use install-windows.cmd." if sys.platform == "win32" else ""
        raise CannotDo("no_node", f"{what}, and a node runs only on Linux.{wsl}")


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls, given: str | Path | None = None) -> Self:
        if path := given or os.environ.get("GPUMARKET_HOME"):
            return cls(typed_path(path).absolute())
        return cls.usual()

    @classmethod
    def usual(cls) -> Self:
        from platformdirs import user_data_path

        return cls(user_data_path("gpumarket", appauthor=False))

    @property
    def api_file(self) -> Path:
        return self.path / "api.json"

    @property
    def hub_file(self) -> Path:
        return self.path / "hub.json"

    def log_file(self, daemon: Daemon = "node") -> Path:
        return self.path / f"{daemon}.log"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise BadInput(f"{self.path} cannot be a home: {cause}. Choose another with --home.") from None


def typed_path(text: str | Path) -> Path:
    """As a shell reads it. `Path.expanduser` would raise for ~draft, which names no user."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def write_private(path: Path, data: bytes) -> None:
    """Write a file that only its owner can read. A crash leaves the old file or the new one, whole."""
    draft = path.with_name(path.name + ".draft")
    draft.unlink(missing_ok=True)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    if sys.platform == "win32":  # It opens no folder.
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
