"""Speaks MCP on standard input and output. No other module imports the `mcp` package."""

import json
import warnings
from importlib.metadata import version
from typing import Any

import trio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from gpumarket.cli.display.output import advise
from gpumarket.cli.mcp.account import AgentMarket, open_account
from gpumarket.cli.mcp.actions import Actions
from gpumarket.cli.mcp.grant import Grant
from gpumarket.cli.mcp.results import error_json
from gpumarket.cli.mcp.tool import Effect, Tool
from gpumarket.cli.mcp.tools import tools_for
from gpumarket.cli.mcp.untrusted import NOTICE, OPENING
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion
from gpumarket.records.fields import Fields
from gpumarket.schema.fields import Json

_ABOUT = "A spot market for GPUs, which strangers sell by the hour. Amounts are strings, in USD."
_READING = "You can only look. To let you rent, the user must start this server with --budget."
_SPENDING = (
    "You spend the user's real money, within a budget that you cannot pass or raise. Look at prices first, "
    "give max_price, and release what you no longer need. A seller can read all that you send to its machine."
)
_MEANT = {"for": "term", "duration": "term", "hours": "term", "price": "max_price", "ref": "key"}


class _Session:
    def __init__(self, grant: Grant) -> None:
        self._grant = grant
        self._tools = tools_for(grant)
        self._market: AgentMarket | None = None
        self._opening = trio.Lock()

    async def market(self) -> AgentMarket:
        async with self._opening:
            self._market = self._market or await open_account(self._grant)
            return self._market

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(*each) for each in self._tools.items()])

    async def call_tool(self, _: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        tool = self._tool(call.name)
        try:
            given = Fields(call.arguments or {})
            _check(given, tool)
            return _result(await tool.act(Actions(await self.market(), self._grant), given))
        except (BadInput, CannotDo) as error:
            if error.code == "no_node":  # It may come back on another port.
                self._market = None
            return _result(error_json(error), is_error=True)

    def _tool(self, name: str) -> Tool:
        if name not in self._tools:
            only_reads = f" {_READING}" * (self._grant.budget is None)
            told = f"{quoted(name)} is not a tool.{suggestion(name, self._tools)}{only_reads}"
            raise MCPError(types.INVALID_PARAMS, told)
        return self._tools[name]


def serve(grant: Grant) -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    trio.run(_serve, grant)


async def _serve(grant: Grant) -> None:
    server = await build_server(grant)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def build_server(grant: Grant) -> Server[Any]:
    session = _Session(grant)
    try:
        await session.market()
    except CannotDo as error:
        if error.code != "no_node":
            raise
        # A host may start before the node.
        advise(f"gpumarket: {error} The tools will work once there is one.")
    return Server(
        "gpumarket",
        version=version("gpumarket"),
        instructions=" ".join([_ABOUT, _READING if grant.budget is None else _SPENDING, NOTICE]),
        on_list_tools=session.list_tools,
        on_call_tool=session.call_tool,
    )


def _described(name: str, tool: Tool) -> types.Tool:
    schema = {"type": "object", "properties": tool.arguments, "additionalProperties": False}
    return types.Tool(
        name=name,
        title=tool.title,
        description=tool.about,
        input_schema=schema | ({"required": list(tool.required)} if tool.required else {}),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.effect is Effect.READS,
            destructive_hint=tool.effect is not Effect.READS,  # Neither money nor a stopped job comes back.
            idempotent_hint=tool.effect is not Effect.SPENDS,
            open_world_hint=True,
        ),
    )


def _check(given: Fields, tool: Tool) -> None:
    """A host need not hold the model to the schema, and a mistyped limit must not become no limit."""
    for name in given.raw:
        if name not in tool.arguments:
            meant = suggestion(_MEANT.get(name, name), tool.arguments)
            known = f" It takes: {', '.join(tool.arguments) or 'nothing'}."
            raise BadInput(f"{quoted(name)} is not an argument of this tool.{meant or known}")
    for name in tool.required:
        if name not in given:
            raise BadInput(f"{name} is missing. {tool.arguments[name]['description']}")


def _result(value: Json, is_error: bool = False) -> types.CallToolResult:
    if OPENING in json.dumps(value):  # Some hosts never show the model a server's instructions.
        value = {"notice": NOTICE, **value}
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return types.CallToolResult(
        content=[types.TextContent(text=text)], structured_content=value, is_error=is_error
    )
