"""A blocking client of a hub's operator routes."""

from typing import cast

from gpumarket.client.transport.blocking import Blocking
from gpumarket.schema.money import GrantJson, HubJson


class HubClient(Blocking):
    _daemon = "hub"

    def _call(self, method: str, path: str, body: object = None) -> object:
        return self.finish(self.caller.call(method, path, body))

    def status(self) -> HubJson:
        return cast(HubJson, self._call("GET", "/status"))

    def credit(self, key: str, usd: str, ref: str) -> GrantJson:
        return cast(GrantJson, self._call("POST", "/credits", {"key": key, "usd": usd, "ref": ref}))

    def collect(self, key: str, ref: str) -> GrantJson:
        return cast(GrantJson, self._call("POST", "/collections", {"key": key, "ref": ref}))

    def unfreeze(self) -> HubJson:
        return cast(HubJson, self._call("POST", "/unfreeze"))
