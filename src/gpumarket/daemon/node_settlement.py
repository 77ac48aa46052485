"""The hooks and the hub that a node's settings name."""

from collections.abc import Mapping
from pathlib import Path

from gpumarket.client.home import Home
from gpumarket.daemon.clock import SystemClock
from gpumarket.daemon.keyfiles import load_webhook_secret
from gpumarket.daemon.settings import Settings
from gpumarket.daemon.start import Start
from gpumarket.ports.hub import UNREACHABLE
from gpumarket.ports.settlement import Hook
from gpumarket.records.errors import CannotDo, within
from gpumarket.settlement.command import CommandHook, split_command
from gpumarket.settlement.hub import HttpHubLine, look_up
from gpumarket.settlement.plugins import load_kind
from gpumarket.settlement.webhook import WebhookHook, check_url


def hooks_of(home: Home, settings: Settings, changes: Mapping[str, object]) -> dict[str, Hook]:
    hooks: dict[str, Hook] = {}
    if settings.hook:
        folder = Path(settings.hook_folder)
        # A saved program that has gone missing must not keep the node, and its leases, from coming back.
        if "hook" in changes:
            with within("--hook"):
                split_command(settings.hook, folder)
        hooks["command"] = CommandHook(settings.hook, folder)
    if settings.webhook:
        with within("--webhook"):
            url = check_url(settings.webhook)
        hooks["webhook"] = WebhookHook(url, load_webhook_secret(home.path / "webhook.secret"), SystemClock())
    with within("--settle"):
        return hooks | dict(load_kind(setting, home.path) for setting in settings.settle)


async def pinned_hub(settings: Settings, saved: Settings | None, start: Start) -> HttpHubLine | None:
    """The hub is asked who it is only when a setting of it is new, so that a node starts while it is down."""
    url, key, kind = settings.hub, settings.hub_key, settings.hub_kind
    if url is None:
        return None
    known_kind = saved.hub_kind if saved and (url, key) == (saved.hub, saved.hub_key) else None
    if key is None or kind is None or known_kind is None:
        start.stage(f"asking the hub at {url} for its key")
        try:
            found, terms = await look_up(url, settings.hub_ca)
        except CannotDo as error:
            if error.code != UNREACHABLE or key is None or known_kind is None:
                raise
            start.warn(f"The node starts without its hub, and keeps trying: {error}")
            return HttpHubLine(url, key, known_kind, settings.hub_ca)  # The same invite, given again.
        if key not in (None, found):
            raise CannotDo(
                "wrong_hub",
                f"the hub at {url} has the key {found}, but {key} is pinned. "
                "If you mean to change hubs, give the new key with --hub-key.",
            )
        key, kind = found, terms.kind
    return HttpHubLine(url, key, kind, settings.hub_ca)
