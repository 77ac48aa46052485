"""Kinds of settlement that other packages add through an entry point."""

from importlib.metadata import entry_points
from pathlib import Path

from gpumarket.ports.settlement import Hook
from gpumarket.records.errors import BadInput, quoted, suggestion

ENTRY_POINT_GROUP = "gpumarket.settlement"
BUILT_IN = {"direct": "It is the default.", "command": "Use --hook.", "webhook": "Use --webhook."}


def load_kind(setting: str, home: Path) -> tuple[str, Hook]:
    """From `NAME` or `NAME=ARGUMENT`. The entry point is called with the argument and the node's home."""
    name, _, argument = setting.partition("=")
    if name in BUILT_IN:
        raise BadInput(f"{quoted(name)} is built in. {BUILT_IN[name]}")
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        raise BadInput(
            f"no installed package adds the kind {quoted(name)}.{suggestion(name, installed.names)}"
        )
    try:
        hook = installed[name].load()(argument, home)
    except Exception as error:
        raise BadInput(f"the kind {quoted(name)} could not start: {error!r}") from error
    if not isinstance(hook, Hook):
        raise BadInput(f"the kind {quoted(name)} did not return a gpumarket.settlement.Hook.")
    return name, hook
