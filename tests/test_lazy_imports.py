import sys
from importlib import import_module

import pytest

from gpumarket.lazy_imports import deferring, hiding

USER = """
import heavy.part
from heavy import part as module
from heavy.part import Thing, make

def takes(thing: Thing | None, other: int | heavy.part.Thing): ...
"""
PART = """
class Thing:
    size = 3

def make():
    return Thing()

LIMIT = 7
"""


@pytest.fixture(autouse=True)
def packages(tmp_path, monkeypatch):
    (tmp_path / "heavy").mkdir()
    for name, text in {"heavy/__init__": "", "heavy/part": PART, "user": USER}.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    finders = [*sys.meta_path]
    yield
    assert sys.meta_path == finders
    for name in ("heavy", "heavy.part", "user"):
        sys.modules.pop(name, None)


@pytest.fixture(params=["heavy", "heavy.part"])
def user(request):
    with deferring(request.param):
        return import_module("user")


def test_a_deferred_module_is_not_loaded_by_imports_annotations_or_isinstance(user):
    assert not isinstance(1, user.Thing)
    assert not issubclass(int, user.Thing)
    assert "heavy.part" not in sys.modules


def test_the_first_use_of_a_name_loads_the_module_that_everyone_else_gets(user):
    thing = user.make()
    assert type(thing) is import_module("heavy.part").Thing
    assert isinstance(thing, user.Thing)
    assert issubclass(type(thing), user.Thing)
    assert (user.Thing.size, user.heavy.part.LIMIT, user.module.LIMIT) == (3, 7, 7)


def test_a_module_that_another_import_turns_out_to_need_is_loaded_then():
    with deferring("heavy"):

        class Own(import_module("user").Thing):
            pass

        assert issubclass(Own, import_module("heavy.part").Thing)
        assert import_module("heavy.part").LIMIT == 7


def test_a_hidden_module_can_be_imported_afterwards_and_a_loaded_one_stays():
    with hiding("heavy", "sys"):
        with pytest.raises(ImportError):
            import_module("heavy")
        assert import_module("sys") is sys
    assert import_module("heavy.part").LIMIT == 7
