"""Planting a bug in the product, for one test."""


def wrap(monkeypatch, owner, name, wrapper):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: wrapper(original, *args, **more))
