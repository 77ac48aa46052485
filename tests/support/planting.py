"""Planting a bug in the product, for one test."""

import trio


def wrap(monkeypatch, owner, name, wrapper):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: wrapper(original, *args, **more))


def assert_caught(story, checker, told):
    violations = trio.run(story)
    assert [v for v in violations if v.checker == checker.__name__ and told in v.what], [
        v.what for v in violations
    ]
