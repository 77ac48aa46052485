import base64
from types import SimpleNamespace

import pytest

from gpumarket.cli.actions.follow_jobs import catch_up
from gpumarket.cli.display.job import JobScreen, Transcript


def test_a_ctrl_c_while_output_is_written_neither_repeats_nor_loses_any():
    class Interrupted(JobScreen):
        def _write(self, channel, data):
            written.append(data)
            if len(written) == 1:
                raise KeyboardInterrupt

    def log(_job, cursor, _kind):
        pieces = [{"channel": 1, "base64": base64.b64encode(data)} for data in (b"one", b"two")]
        return {"output": pieces if cursor == "0.0" else [], "next": "0.16"}

    written, screen, client = [], Interrupted(), SimpleNamespace(log=log)
    with pytest.raises(KeyboardInterrupt):
        catch_up(client, "job", screen)
    catch_up(client, "job", screen)
    assert written == [b"one", b"two"]


@pytest.mark.parametrize("channels", [[1, 2], [1, 0, 2]])
def test_a_log_as_json_says_whether_output_was_dropped(channels):
    screen = Transcript()
    screen.show_output({"output": [{"channel": n, "base64": base64.b64encode(b"x" * n)} for n in channels]})
    assert screen.to_json() == {"stdout": "x", "stderr": "xx", "has_gap": 0 in channels}
