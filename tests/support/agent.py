"""The official MCP client, as an agent's host uses it."""

import json
from contextlib import asynccontextmanager

from mcp import Client

from gpumarket.cli.mcp.grant import Grant
from gpumarket.cli.mcp.server import build_server
from gpumarket.records.money import typed_usd


class Agent:
    def __init__(self, client):
        self.client = client

    async def tools(self):
        return {tool.name: tool for tool in (await self.client.list_tools()).tools}

    async def call(self, tool, fails=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def complaint(self, tool, **arguments):
        found = await self.call(tool, fails=True, **arguments)
        assert found["error"] == "bad_input"
        return found["detail"]


@asynccontextmanager
async def started(node, name, budget=None, *, token=None, folder=None):
    """The same server without its process, which takes seconds to start."""
    where = (node.status["api"], token, None) if token else (None, None, str(node.home.path))
    grant = Grant(*where, name, budget and typed_usd(budget), 7_200_000, folder)
    async with Client(await build_server(grant)) as client:
        yield Agent(client)
