"""Calls that manage a node's named tokens."""

from typing import cast
from urllib.parse import quote

from gpumarket.client.connection import Connection
from gpumarket.schema.tokens import NewTokenJson, TokenChangeJson, TokenJson, TokenOrderJson


class TokenClient(Connection):
    def create(self, order: TokenOrderJson, key: str | None = None) -> NewTokenJson:
        return cast(NewTokenJson, self._call("POST", "/v1/tokens", order, key=key))

    def all(self) -> list[TokenJson]:
        return cast(list[TokenJson], self._call("GET", "/v1/tokens"))

    def own(self) -> TokenJson:
        return cast(TokenJson, self._call("GET", "/v1/token"))

    def change(self, name: str, change: TokenChangeJson) -> TokenJson:
        return cast(TokenJson, self._call("PATCH", _path(name), change))

    def revoke(self, name: str) -> TokenJson:
        return cast(TokenJson, self._call("DELETE", _path(name)))


def _path(name: str) -> str:
    return "/v1/tokens/" + (quote(name, safe="").replace(".", "%2E") or "%20")
