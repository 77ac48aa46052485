"""The agent's named token. The node holds it to its budget and to its own leases, whatever this process does."""

import json
from collections.abc import Awaitable
from pathlib import Path
from typing import Any, NamedTuple

import trio
from filelock import FileLock

from gpumarket.cli.mcp.grant import Grant
from gpumarket.client.async_market import AsyncMarket
from gpumarket.client.home import Home, write_private
from gpumarket.client.transport.address import Address
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.keys import short_id
from gpumarket.records.money import format_usd, read_usd, short_usd
from gpumarket.schema.tokens import TokenJson

DEFAULT_NAME = "mcp"

_NOT_THERE = ("no_node", "unauthorized")  # After a crash, another node may have the port that a home names.


class AgentMarket(AsyncMarket):
    def __init__(self, url: str, token: str) -> None:
        super().__init__(url, token, patience="10s")  # Hosts give a tool about a minute.
        self.api = self._api


class _Kept(NamedTuple):
    """What the home remembers of a token between runs."""

    secret: str
    budget: int | None  # The last that --budget said.


async def open_account(grant: Grant) -> AgentMarket:
    """The owner's token serves only to make or change the agent's, and no tool ever has it."""
    address = Address.find(grant.url, grant.token, grant.home)
    async with AgentMarket(address.url, address.token) as given:
        try:
            token = await _unless_missing(given.api.own_token())
        except CannotDo as error:
            raise address.not_running() if address.home and error.code in _NOT_THERE else error from None
        if token:
            _check_named(token, grant)
            return AgentMarket(address.url, address.token)
        name, node = grant.name or DEFAULT_NAME, short_id((await given.status())["key"])
        (home := Home(Home.find(grant.home).path / "mcp")).create()
        # A host may start several servers at once.
        with await trio.to_thread.run_sync(FileLock(home.path / "lock", thread_local=False).acquire):
            return AgentMarket(
                address.url, await _secret_of(given, name, grant.budget, home.path / f"{name}.{node}.json")
            )


def _check_named(token: TokenJson, grant: Grant) -> None:
    name, cap = token["name"], token["budget_usd"]
    if grant.name not in (None, name):
        raise BadInput(f"--name is {grant.name}, but the token that was given is {name}. Leave out --name.")
    if grant.budget is None:
        return
    if "buy" not in token["scopes"]:
        raise CannotDo(
            "forbidden", f"the token {name} lacks the scope buy. Leave out --budget, to only read."
        )
    if "sell" in token["scopes"]:
        raise CannotDo(
            "forbidden", f"the token {name} also reaches what the node sells. Use one that only buys."
        )
    if cap is None or read_usd(cap) > grant.budget:
        has = "no budget" if cap is None else f"a budget of ${short_usd(read_usd(cap))}"
        raise CannotDo(
            "forbidden",
            f"the token {name} has {has}, so its node would not hold the agent to ${short_usd(grant.budget)}. "
            "Have the node's owner set the token's budget to that or less.",
        )


async def _secret_of(owner: AgentMarket, name: str, budget: int | None, path: Path) -> str:
    token, kept = await _unless_missing(owner.api.token(name)), _read(path)
    rights: Any = (
        {"scopes": ["read"]} if budget is None else {"scopes": ["read", "buy"], "budget": format_usd(budget)}
    )
    if token is None:
        kept = _Kept((await owner.api.create_token(rights | {"name": name}))["token"], budget)
    elif token["revoked"]:
        raise CannotDo(
            "revoked", f"the token {name} has been revoked. For a new budget, give another --name."
        )
    elif kept is None:
        raise CannotDo(
            "name_taken",
            f"the node has a token {name}, whose secret is not in {path}. "
            "Put that in GPUMARKET_TOKEN, or give another --name.",
        )
    elif budget is not None and budget != kept.budget:  # The user has written another figure.
        await owner.api.change_token(name, rights)
        kept = kept._replace(budget=budget)
    elif budget is not None and (token["budget_usd"] is None or read_usd(token["budget_usd"]) > budget):
        # A mere restart may lower the token's budget, but never undoes what the owner took away.
        await owner.api.change_token(name, {"budget": format_usd(budget)})
    write_private(path, json.dumps(kept._asdict()).encode())
    return kept.secret


async def _unless_missing(call: Awaitable[TokenJson]) -> TokenJson | None:
    try:
        return await call
    except CannotDo as error:
        if error.code == "not_found":
            return None
        raise


def _read(path: Path) -> _Kept | None:
    try:
        return _Kept(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None
