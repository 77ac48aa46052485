"""An invite's starting credit, granted by the hub that shares its operator's home."""

from contextlib import closing

import trio

from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.records.errors import CannotDo
from gpumarket.records.money import format_usd


async def grant_credit(home: Home, hub_key: str, key: str, amount: int, ref: str) -> None:
    """With no amount, it only sees that it could."""

    def grant() -> None:
        with closing(HubClient.of(home)) as hub:
            if hub.status()["key"] != hub_key:
                raise CannotDo("wrong_hub", "the hub in this home is not the one that this node uses.")
            if amount:
                hub.credit(key, format_usd(amount), ref)

    with trio.move_on_after(3):
        return await trio.to_thread.run_sync(grant, abandon_on_cancel=True)  # type: ignore[call-arg]
    raise CannotDo("no_answer", "the hub did not answer in time.")
