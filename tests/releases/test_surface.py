"""Whatever a program written against a release names is still there, and means the same."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from gpumarket.daemon.lock import holder
from tests.support.daemons import wait_for

_PROSE = {"title", "description", "summary", "operationId", "info", "components"}
_LEAST, _MOST = {"minimum", "minLength", "minItems"}, {"maximum", "exclusiveMaximum", "maxLength", "maxItems"}


def lost(old, new, path=""):
    """Where `new` has less than `old`, or demands more."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in old.items():
            if name not in new:
                yield f"{path}.{name} is gone"
            elif name == "required" and isinstance(value, list):
                yield from (f"{path} now requires {each}" for each in new[name] if each not in value)
            elif name in _LEAST | _MOST and not isinstance(value, dict):
                if new[name] > value if name in _LEAST else new[name] < value:
                    yield f"{path}.{name} was {value}, and is {new[name]}"
            else:
                yield from lost(value, new[name], f"{path}.{name}")
    elif old != new:
        yield f"{path} was {old!r}, and is {new!r}"


def plain(value, whole, is_answer=False, is_names=False):
    """A part of a JSON Schema or of OpenAPI, with references followed, lists keyed by name, and no prose."""
    if not isinstance(value, dict):
        return value
    if "$ref" in value:
        kind, name = value["$ref"].split("/")[-2:]
        return plain(whole["components"][kind][name], whole, is_answer)
    if isinstance(value.get("type"), list):
        return {"anyOf": {kind: {"type": kind} for kind in value["type"]}}
    found = {"required": []} if "properties" in value and not (is_names or is_answer) else {}
    for name, inner in value.items():
        if not is_names and name in _PROSE:
            continue
        if name in ("parameters", "anyOf"):
            parts = [plain(each, whole, is_answer) for each in inner]
            parts = [one for each in parts for one in each.get("anyOf", {"": each}).values()]
            found[name] = {each.get("name") or each.get("type"): each for each in parts}
        elif name in ("enum", "x-scopes") or (name == "required" and is_answer):
            found["always" if name == "required" else name] = dict.fromkeys(inner)
        else:
            found[name] = plain(inner, whole, is_answer or name == "responses", name == "properties")
    return found


def surface(env):
    command = [sys.executable, "-P", Path(__file__).with_name("surface.py")]
    return json.loads(subprocess.check_output(command, env={**os.environ, **env}))


async def tools(node, folder):
    command, *arguments = node.command("mcp", "--budget", 1, "--folder", folder)
    server = StdioServerParameters(command=command, args=arguments, env=node.env)
    async with Client(server) as client:
        return {tool.name: plain(tool.input_schema, {}) for tool in (await client.list_tools()).tools}


@pytest.mark.parametrize(
    ("new", "complaint"),
    [
        ({"a": {"maximum": 9, "required": [], "b": 1, "more": 2}}, None),
        ({"a": {"maximum": 5, "required": ["b"]}}, ".a.b is gone"),
        ({"a": {"maximum": 4, "required": ["b"], "b": 1}}, ".a.maximum was 5, and is 4"),
        ({"a": {"maximum": 5, "required": ["b", "c"], "b": 1}}, ".a now requires c"),
    ],
)
def test_the_comparison_allows_more_and_notices_less(new, complaint):
    old = {"a": {"maximum": 5, "required": ["b"], "b": 1}}
    assert next(lost(old, new), None) == complaint


def test_python_names_commands_and_flags_are_kept(released):
    old = surface(released)
    assert "max_price" in old["python"]["gpumarket.Market"]["methods"]["rent"]["named"]
    assert "--fee-bps" in old["cli"]["commands"]["hub"]["commands"]["up"]["options"]
    assert list(lost(old, surface({}))) == []


async def test_routes_their_json_and_the_mcp_tools_are_kept(released, released_version, daemon, tmp_path):
    described = []
    (folder := tmp_path / "shared").mkdir()
    old = daemon("old", released).up()
    assert old.status["version"] == released_version
    for node in (old, daemon("new").up()):
        with node.http() as http:
            whole = http.get("/openapi.json").json()
        described.append({"api": plain(whole, whole), "mcp": await tools(node, folder)})
    assert "max_price" in described[0]["mcp"]["rent"]["properties"]
    assert not (missing := list(lost(*described))), "\n".join(missing)


def test_the_units_that_a_release_installed_start_todays_daemons(released, daemon, fake_command, tmp_path):
    old = daemon("home", released).hub_up().up()
    fake_command("loginctl", "true")
    path = f"{fake_command('systemctl', 'true')}:{os.environ['PATH']}"
    units = old.json("service", "install", env={"PATH": path, "XDG_CONFIG_HOME": str(tmp_path)})["units"]
    lines = [re.search("^ExecStart=(.*)", Path(unit).read_text(), re.MULTILINE)[1] for unit in units]
    started = [subprocess.Popen(shlex.split(line), stderr=subprocess.DEVNULL) for line in lines]
    try:
        new = daemon("home")
        wait_for(lambda: not new.run("status", code=None).returncode and holder(new.home.path, "hub"))
        assert new.json("status")["key"] == old.status["key"]
        assert {holder(new.home.path, name) for name in ("node", "hub")} == {each.pid for each in started}
    finally:
        for each in started:
            each.kill()
            each.wait()
