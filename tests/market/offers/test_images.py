import pytest

from gpumarket.market.offers.images import Image, read_pattern
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.schema.checks import read_spec


@pytest.mark.parametrize(
    ("typed", "whole"),
    [
        ("python", "docker.io/library/python:latest"),
        ("pytorch/pytorch:2.5.1-cuda12.4", "docker.io/pytorch/pytorch:2.5.1-cuda12.4"),
        ("registry.lan:5000/a/b", "registry.lan:5000/a/b:latest"),
        ("ghcr.io/a/b:v1@sha256:" + "0" * 64, "ghcr.io/a/b@sha256:" + "0" * 64),
        ("dir:tmp", "docker.io/library/dir:tmp"),
    ],
)
def test_a_name_is_made_whole(typed, whole):
    assert str(Image.parse(typed)) == str(Image.parse(whole)) == whole


@pytest.mark.parametrize(
    "spec",
    [
        *(
            {"image": name}
            for name in ("--privileged", "oci-archive:/etc/x", "docker://a", "a b", "a/../b", "a\n", "")
        ),
        *({"image": "a", "env": {name: "1"}} for name in ("-v", "A=B", "A*", "")),
        {"image": "a", "env": {"A": None}},
        {"image": "a", "command": ["\0"]},
        {"image": "a", "command": ["x" * 70_000]},
    ],
)
def test_what_podman_could_read_as_something_else_is_refused(spec):
    with pytest.raises(BadInput):
        read_spec(Fields(spec))


def test_a_pattern_is_read_as_a_name_is():
    patterns = [read_pattern(text) for text in ("pytorch/*", "python:3.*", "ghcr.io/me/app")]
    fitting = ("pytorch/pytorch:1", "docker.io/python:3.12", "ghcr.io/me/app:v2")
    others = ("python:2.7", "evil.io/pytorch/x", "ghcr.io/me/app2", "pytorch")
    assert [Image.parse(name).fits(patterns) for name in fitting + others] == [True] * 3 + [False] * 4
