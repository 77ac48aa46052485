"""Advice that must be given in some cases, and would mislead in others."""

from types import SimpleNamespace

import pytest

from gpumarket.cli.actions import follow_jobs
from gpumarket.cli.commands.endpoints import is_beyond_loopback
from gpumarket.cli.display.job import JobScreen
from gpumarket.records.errors import CannotDo


@pytest.mark.parametrize(("code", "goes_on"), [("no_node", True), ("revoked", False)])
def test_a_job_is_said_to_go_on_only_if_its_node_is_away(code, goes_on, capsys, monkeypatch):
    def job(_):
        raise CannotDo(code, "it failed.")

    monkeypatch.setattr(follow_jobs, "NODE_BACK_WITHIN_S", -1)
    with pytest.raises(CannotDo):
        follow_jobs.follow_jobs(SimpleNamespace(job=job), {"3f9a": JobScreen()})
    assert ("goes on" in capsys.readouterr().err) == goes_on


@pytest.mark.parametrize(
    ("url", "listen", "warns"),
    [
        ("http://127.0.0.1:80", "", False),
        ("http://[::1]:80", "[::1]:80", False),
        ("http://127.0.0.1:80", "0.0.0.0:80", True),
        ("http://[::1]:80", "[::]:80", True),
        ("http://192.0.2.1:80", "192.0.2.1:80", True),
    ],
)
def test_an_endpoint_that_others_can_reach_gets_the_warning_of_plain_http(url, listen, warns):
    assert is_beyond_loopback(url, listen) == warns
