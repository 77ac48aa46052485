"""Prints the Python names and the commands of the gpumarket that it imports, as JSON. It runs under any release."""

import dataclasses
import inspect
import json
import typing

import typer

import gpumarket
import gpumarket.settlement
from gpumarket.cli.main import build_app


def call(function):
    """What a caller may pass, by position and by name, and what it must."""
    positional, named, required = [], {}, []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD and typing.get_args(parameter.annotation):
            (keywords,) = typing.get_args(parameter.annotation)
            named |= dict.fromkeys(keywords.__annotations__)
            required += keywords.__required_keys__
        elif parameter.kind is parameter.KEYWORD_ONLY or parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            named[name] = parameter.default if isinstance(parameter.default, str | int) else None
            positional += [name] * (parameter.kind is parameter.POSITIONAL_OR_KEYWORD)
            required += [name] * (parameter.default is parameter.empty)
    return {
        "positional": dict(enumerate(positional)),
        "named": named,
        "required": sorted(required),
        "is_async": inspect.iscoroutinefunction(function),
    }


def public(kind):
    methods = inspect.getmembers(kind, inspect.isfunction)
    is_value = dataclasses.is_dataclass(kind)
    fields = [field.name for field in dataclasses.fields(kind)] if is_value else getattr(kind, "_fields", ())
    return {
        "methods": {
            name: call(method)
            for name, method in methods
            if not name.startswith("_") or (name in ("__init__", "__enter__", "__aenter__") and not is_value)
        },
        "fields": dict.fromkeys(name for name in fields if not name.startswith("_")),
        "bases": dict.fromkeys(base.__name__ for base in kind.__mro__ if base.__module__ == "builtins"),
    }


def command(found):
    options = [each for each in found.params if each.param_type_name == "option"]
    arguments = [each for each in found.params if each not in options]
    return {
        "options": {
            name: {"is_flag": each.is_flag, "repeats": each.multiple}
            for each in options
            for name in each.opts
        },
        "arguments": {at: each.nargs for at, each in enumerate(arguments)},
        "required": [each.opts[0] for each in options if each.required]
        + [at for at, each in enumerate(arguments) if each.required],
        "commands": {name: command(each) for name, each in getattr(found, "commands", {}).items()},
    }


if __name__ == "__main__":
    modules = (gpumarket, gpumarket.settlement)
    names = {
        f"{each.__name__}.{name}": public(getattr(each, name)) for each in modules for name in each.__all__
    }
    print(json.dumps({"python": names, "cli": command(typer.main.get_command(build_app()))}))
