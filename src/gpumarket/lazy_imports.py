"""Keeping libraries from importing what this program seldom or never uses. Each module costs an idle node memory."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def keep_httpx_lean() -> None:
    """httpx imports its own command line wherever rich is installed, which costs about 60 ms and 3 MB.

    For this project's own processes. A program that imports the client keeps its httpx as it is."""
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


@contextmanager
def hiding(*names: str) -> Iterator[None]:
    """Within it, these modules seem not to be installed. For a library that takes up whatever it finds."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextmanager
def deferring(*names: str) -> Iterator[None]:
    """Within it, importing one of these modules, or one below it, only notes the names that are taken from it.

    The module is loaded when such a name is first called, subclassed or asked for an attribute. So list only modules
    whose functions and classes are taken, and none whose constants or exceptions are."""
    finders = [*map(_Finder, names)]
    sys.meta_path[:0] = finders
    try:
        yield
    finally:
        for finder in finders:
            finder.retire()


class _Finder:
    """Makes the stand-ins for one module and those below it, and leaves none where `import` would find it."""

    def __init__(self, name: str) -> None:
        self._prefix = f"{name}."
        self._made: list[str] = []
        self.is_retired = False

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_own = f"{name}.".startswith(self._prefix)
        return ModuleSpec(name, self, is_package=True) if is_own else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def take(name: str) -> object:
            if name.startswith("__"):
                raise AttributeError(name)
            return (
                self.load(module.__name__, name)
                if self.is_retired
                else _Deferred(self, module.__name__, name)
            )

        self._made.append(module.__name__)
        vars(module)["__getattr__"] = take

    def load(self, module: str, name: str) -> Any:
        self.retire()
        return getattr(__import__(module, fromlist=[name]), name)

    def retire(self) -> None:
        if not self.is_retired:
            self.is_retired = True
            sys.meta_path.remove(self)
            for name in self._made:
                stand_in, (parent, _, child) = sys.modules.pop(name), name.rpartition(".")
                if parent in sys.modules and vars(sys.modules[parent]).get(child) is stand_in:
                    delattr(sys.modules[parent], child)


class _Deferred:
    """A function, a class or a module that has not been loaded."""

    def __init__(self, finder: _Finder, module: str, name: str) -> None:
        self._finder, self._module, self._name = finder, module, name

    def _load(self) -> Any:
        return self._finder.load(self._module, self._name)

    def __call__(self, *arguments: object, **keywords: object) -> Any:
        return self._load()(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # `typing` and `inspect` probe for these.
            raise AttributeError(name)
        return getattr(self._load(), name)

    def __mro_entries__(self, _: object) -> tuple[type]:
        return (self._load(),)

    def __instancecheck__(self, value: object) -> bool:
        return self._module in sys.modules and isinstance(value, self._load())

    def __subclasscheck__(self, kind: type) -> bool:
        return self._module in sys.modules and issubclass(kind, self._load())

    def __or__(self, _: object) -> object:
        """In an annotation."""
        return Any

    __ror__ = __or__
