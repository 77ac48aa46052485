import io
from types import SimpleNamespace

import pytest
import typer

from gpumarket.cli.commands import job_access
from gpumarket.cli.display.job import Output
from gpumarket.jobs import log as log_module
from gpumarket.jobs.log import STDOUT, Chunk, Log


def write(log, texts):
    offset = log.end()
    for text in texts:
        log.append(chunk := Chunk(offset, STDOUT, text))
        offset = chunk.end


def read(log, offset=0):
    found = []
    while chunks := log.read(offset):
        found += [chunk.data for chunk in chunks]
        offset = chunks[-1].end
    return found


def test_a_log_keeps_only_its_newest_two_segments(tmp_path, monkeypatch):
    monkeypatch.setattr(log_module, "SEGMENT_BYTES", 100)
    write(log := Log(tmp_path), lines := [b"%05d" % number for number in range(95)])
    assert read(log) == lines[80:]
    assert read(log, 900) == lines[90:]


def test_a_log_goes_on_after_a_record_that_was_half_written(tmp_path):
    write(log := Log(tmp_path), [b"one", b"two"])
    (tmp_path / "0").write_bytes((tmp_path / "0").read_bytes()[:-1])
    write(log, [b"again"])
    assert read(log) == [b"one", b"again"]


def test_a_terminal_gets_a_jobs_text_and_colours_and_a_pipe_gets_every_byte():
    said = "\x1b[31mé\x1b[0m\r\x1b[2J\x1b]52;c;x\x07\x9b1m\n".encode()
    for is_terminal, wanted in ((True, "\x1b[31mé\x1b[0m\r]52;c;x1m\n".encode()), (False, said)):
        stream = io.TextIOWrapper(io.BytesIO())
        stream.isatty = lambda is_terminal=is_terminal: is_terminal
        Output(stream).write(said)
        assert stream.buffer.getvalue() == wanted


def test_exec_leaves_a_terminal_in_its_own_colours(monkeypatch):
    class Session(list):
        send = close = staticmethod(lambda *_: None)

    client = SimpleNamespace(session=lambda *_: Session([b"\1\x1b[31mred", {"exit_code": 0}]))
    terminal = io.TextIOWrapper(io.BytesIO())
    terminal.isatty = lambda: True
    monkeypatch.setattr(job_access, "client_of", lambda _: client)
    monkeypatch.setattr("gpumarket.cli.actions.job_sessions._feed", lambda _: None)
    monkeypatch.setattr("sys.stdout", terminal)
    with pytest.raises(typer.Exit):
        job_access.execute(None, "3f9a", ["ls"], terminal=False)
    assert terminal.buffer.getvalue() == b"\x1b[31mred\x1b[0m"
