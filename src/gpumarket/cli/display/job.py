"""How a job looks while it runs: its output as it is, and what happens to it on standard error."""

import base64
import codecs
import re
import sys
import time
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, TextIO

from gpumarket.cli.display.output import advise
from gpumarket.schema.jobs import JobJson, LogJson, OutputJson, ProgressJson

if TYPE_CHECKING:
    from rich.progress import Progress

_COLOUR = re.compile(r"(\x1b\[[0-9;]{0,40}m)")
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_LINE_EVERY_S = 5
_LONGEST_LINE = 65_536


def command_in_short(command: Sequence[str], image: str) -> str:
    """For a table."""
    return (" ".join(command).strip().partition("\n")[0] or image)[:60]


class Output:
    """A pipe gets every byte. A terminal gets text and colours, since a stranger's machine sent them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace") if stream.isatty() else None
        self._coloured = False

    def write(self, data: bytes) -> None:
        if self._decoder:
            parts = _COLOUR.split(self._decoder.decode(data))
            self._coloured |= len(parts) > 1
            data = "".join(
                part if at % 2 else _CONTROL.sub("", part) for at, part in enumerate(parts)
            ).encode()
        self._stream.buffer.write(data)
        self._stream.buffer.flush()

    def close(self) -> None:
        if self._coloured:
            self.write(b"\x1b[0m")


class Meter:
    """A bar on a terminal, and a line now and then elsewhere. What is over in a moment is never shown."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._what: str | None = None
        self._shown_s = 0.0

    def show(self, progress: ProgressJson | None) -> None:
        what = progress["what"] if progress else None
        if what != self._what:
            self.close()
            self._what, self._shown_s = what, time.monotonic() + 0.5
        if progress is None or time.monotonic() < self._shown_s:
            return
        if not sys.stderr.isatty():
            total = f" of {progress['total'] / 1e6:.1f}" if progress["total"] else ""
            advise(f"{what}: {progress['done'] / 1e6:.1f}{total} MB")
            self._shown_s = time.monotonic() + _LINE_EVERY_S
            return
        if self._bar is None:
            from rich import progress as bars
            from rich.console import Console

            columns = (bars.BarColumn(), bars.DownloadColumn(), bars.TransferSpeedColumn())
            self._bar = bars.Progress(
                progress["what"], *columns, console=Console(stderr=True), transient=True
            )
            self._bar.add_task("", total=None)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=progress["done"], total=progress["total"] or None)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


class JobScreen:
    def __init__(self, *, all_to_stderr: bool = False) -> None:
        self._outputs = {1: Output(sys.stderr if all_to_stderr else sys.stdout), 2: Output(sys.stderr)}
        self._meter = Meter()
        self.events_shown = 0
        self.cursor = "0.0"  # How far its output has been fetched.
        self._unshown = deque[OutputJson]()  # What a Ctrl-C has interrupted.
        self._trouble: str | None = None
        self._waiting: str | None = None
        self._told_waiting: str | None = None
        self._head = ""

    def show_output(self, log: LogJson) -> None:
        self._unshown += log["output"]
        while self._unshown:
            piece = self._unshown.popleft()
            self._meter.close()
            if piece["channel"]:
                self._write(piece["channel"], base64.b64decode(piece["base64"]))
            else:
                advise("[Some output is missing here: only the newest 8 to 16 MiB are kept.]")

    def show_job(self, job: JobJson) -> None:
        """All its events but the one that ends it, which is shown after its output."""
        for event in job["events"][self.events_shown :]:
            if event["detail"] and event["detail"] != job["detail"]:
                self._meter.close()
                advise(f"{self._head}[{event['state']}] {event['detail']}")
        self.events_shown = len(job["events"])
        if job["trouble"] and not self._trouble:
            advise(f"{self._head}[{job['state']}] {job['trouble']} The node keeps trying.")
        self._trouble = job["trouble"]
        waiting, self._waiting = self._waiting, job.get("waiting")
        if self._waiting not in (None, "a seller", self._told_waiting) and waiting == self._waiting:
            advise(f"{self._head}[pending] waiting for {self._waiting}")
            self._told_waiting = waiting
        self._meter.show(None if self._head else job["progress"])

    def close(self) -> None:
        self._meter.close()
        for output in self._outputs.values():
            output.close()

    def _write(self, channel: int, data: bytes) -> None:
        self._outputs[channel].write(data)


class RankScreen(JobScreen):
    """One of several that share a terminal. Its lines come whole, with its rank in front."""

    def __init__(self, rank: int | str, *, all_to_stderr: bool) -> None:
        super().__init__(all_to_stderr=all_to_stderr)
        self._head = f"{rank}| "
        self._unended = {1: b"", 2: b""}

    def close(self) -> None:
        for channel, rest in self._unended.items():
            self._write(channel, b"\n" if rest else b"")
        super().close()

    def _write(self, channel: int, data: bytes) -> None:
        *lines, rest = (self._unended[channel] + data).split(b"\n")
        if len(rest) > _LONGEST_LINE:
            lines, rest = [*lines, rest], b""
        self._unended[channel] = rest
        super()._write(channel, b"".join(self._head.encode() + line + b"\n" for line in lines))


class Transcript(JobScreen):
    """It collects the output, for one JSON value."""

    def __init__(self) -> None:
        super().__init__()
        self._data = {1: bytearray(), 2: bytearray()}
        self._has_gap = False

    def show_output(self, log: LogJson) -> None:
        for piece in log["output"]:
            if piece["channel"]:
                self._data[piece["channel"]] += base64.b64decode(piece["base64"])
            else:
                self._has_gap = True

    def to_json(self) -> dict[str, object]:
        return {
            "stdout": self._data[1].decode(errors="replace"),
            "stderr": self._data[2].decode(errors="replace"),
            "has_gap": self._has_gap,
        }
