"""A daemon's log, in a few files of bounded size."""

import logging
import os
from logging.handlers import RotatingFileHandler
from pathlib import Path

MAX_BYTES = 5 * 2**20
OLD_FILES = 3


class _LogFile(RotatingFileHandler):
    """In the background, the process's own output goes to the log too, and must follow it to each new file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, maxBytes=MAX_BYTES, backupCount=OLD_FILES, encoding="utf-8", errors="replace")
        self.is_stderr = os.path.samestat(os.fstat(2), path.stat())

    def doRollover(self) -> None:
        super().doRollover()
        for fd in (1, 2) if self.is_stderr else ():
            os.dup2(self.stream.fileno(), fd)  # type: ignore[union-attr]


def start_log(path: Path) -> None:
    file = _LogFile(path)
    handlers: list[logging.Handler] = [file] if file.is_stderr else [file, logging.StreamHandler()]
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logging.getLogger("gpumarket").setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk would otherwise print a traceback for each line.
