"""The manual and the help against the product."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest
import typer

from gpumarket.api.app import build_app as build_api
from gpumarket.cli.main import build_app
from gpumarket.daemon.control import DaemonControl
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.ports.hub import Call
from gpumarket.records.errors import CannotDo
from gpumarket.records.jsontext import load_json
from gpumarket.settlement import Veto
from tests.support import reference
from tests.support.daemons import wait_for
from tests.support.forked import run_forked

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/gpumarket"
PAGES = [page for pages in ("*.md", "docs/**/*.md", "protocol/*.md") for page in sorted(ROOT.glob(pages))]
MANUAL = "\n".join(page.read_text() for page in PAGES if page != reference.PAGE)
CLI = typer.main.get_command(build_app())
COMMANDS = dict(CLI.commands)
for group, parent in CLI.commands.items():
    COMMANDS |= {f"{group} {name}": command for name, command in getattr(parent, "commands", {}).items()}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def calls_in(script):
    """The words after each `gpumarket` that a shell would run."""
    for line in script.replace("\\\n", "").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        commands = [[]]
        for word in lexer:
            commands.append([]) if word in ("&&", "|", ";", ">", "(", ")") else commands[-1].append(word)
        yield from (words[1:] for words in commands if words[:1] == ["gpumarket"])


def parse(words, command=CLI, parent=None):
    """Returns the context of the command that the words name, and runs nothing."""
    context = command.make_context(command.name or "gpumarket", list(words), parent)
    if not hasattr(command, "commands") or not (words := [*context._protected_args, *context.args]):
        return context
    _, named, rest = command.resolve_command(context, words)
    return parse(rest, named, context)


def check_example(words):
    """One with a request is also run, which checks its values, as far as looking for the node."""
    if words[:1] == ["--version"] or words[0].endswith("-completion"):  # These act as they are parsed.
        assert any(words[0] in parameter.opts for parameter in CLI.params)
        return "gpumarket"
    context = parse(words)
    if "affinities" in context.params and not {"--from", "--url"} & {*words}:
        with pytest.raises(CannotDo, match="no node is running"):
            CLI.main(words, standalone_mode=False)
    return context.command_path


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "a-token")
    monkeypatch.setenv("GPUMARKET_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GPUMARKET_URL", raising=False)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_documented(name):
    assert re.search(rf"(`|gpumarket ){name}\b", MANUAL)
    flags = [flag for parameter in COMMANDS[name].params for flag in parameter.opts if flag.startswith("--")]
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", MANUAL)] == []


async def test_every_route_is_documented(market):
    api = build_api(
        (await market.add()).node, "http://127.0.0.1", None, "token", None, DaemonControl(None, None)
    )
    page = (ROOT / "docs/api.md").read_text()
    documented = set()
    for row in re.findall(r"^\| (`[A-Z]+ /.*?) \|", page, re.MULTILINE):
        method = folder = ""  # What follows a comma may leave out the method, or the folder.
        for given, path in re.findall(r"`(?:([A-Z]+) )?(\S+?)`", row):
            method, path = given or method, path if path.startswith("/") else f"{folder}/{path}"
            folder = path.rpartition("/")[0]
            documented.add((method.lower(), re.sub("{.*?}", "{}", path)))
    paths = api.openapi()["paths"]
    served = {(method, re.sub("{.*?}", "{}", path)) for path in paths for method in paths[path]}
    served |= {("get", f"/.well-known/{name}.json") for name in ("opengpu", "openserver")}
    assert served == documented


def test_every_websocket_is_documented():
    """OpenAPI cannot describe them, so they are found in the source."""
    source = "".join(path.read_text() for path in ROOT.glob("src/gpumarket/api/**/*.py"))
    names = re.findall(r'\.websocket\("(?:/jobs/{\w+})?/(\w+)', source)
    assert 0 < len(names) == source.count(".websocket(")
    rows = re.findall(
        r"^\| (.*?) \|",
        "".join((ROOT / "docs" / page).read_text() for page in ("api.md", "remote.md")),
        re.MULTILINE,
    )
    shown = {
        word
        for row in rows
        if row.startswith("WebSocket") or row.count("/") == 0
        for word in re.findall(r"[`/](\w+)(?=[`/])", row)
    }
    assert set(names) - shown == set()


def test_every_route_of_a_hub_is_documented():
    page = (ROOT / "protocol/06-hub.md").read_text()
    assert [call for call in Call if not re.search(f"`{re.sub('{id}', '[A-Z]+', call)}`", page)] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example_of_it(name, empty_home, capsys):
    CLI.main([*name.split(), "-h"], standalone_mode=False)
    shown = capsys.readouterr().out
    assert "Example: gpumarket" in shown and "<bool>" not in shown
    (words,) = calls_in(COMMANDS[name].help.partition("Example: ")[2])
    assert check_example(words).startswith(f"gpumarket {name}")


def test_every_command_line_in_the_manual_is_understood(empty_home, subtests):
    calls = [words for block in blocks(MANUAL, "sh") for words in calls_in(block)]
    assert len(calls) > 50
    for words in calls:
        with subtests.test(shlex.join(words)):
            check_example(words)


def test_every_command_in_a_sentence_is_understood(empty_home, subtests):
    spans = re.findall(r"`(gpumarket [^`]+)`", re.sub("```.*?```", "", MANUAL, flags=re.DOTALL))
    assert len(spans) > 20
    for span in spans:
        with subtests.test(span):
            (words,) = calls_in(span.replace("\n", " ").replace(" COMMAND", " status"))
            if " ".join(words) not in COMMANDS:  # It may be only named, without its arguments.
                check_example(words)


def test_the_readmes_trade_pays_the_seller(daemon, tmp_path):
    seller, buyer = daemon("seller"), daemon("buyer")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    start, stop = (block for block in blocks((ROOT / "README.md").read_text(), "sh") if "--home" in block)
    (address,) = {*re.findall(r"127\.0\.0\.1:\d+", start)}
    filled = {address: "127.0.0.1:0"}

    def paste(script):
        """Returns what its commands print. They are forked, which is much faster than a shell's own start."""
        printed = []
        for line in script.splitlines():
            assert re.fullmatch(r"(\w+=\$\()?gpumarket .*", line)
            for words in calls_in(line):
                done = run_forked([filled.get(word, word) for word in words], {**os.environ}, cwd=tmp_path)
                assert done.returncode == 0, f"{line}\n{done.stderr}"
                printed.append(done.stdout)
                if address in words:
                    filled[f"http://{address}"] = seller.json("hub", "status")["url"]
            if variable := re.match(r"(\w+)=", line):
                filled[f"${variable[1]}"] = printed.pop().strip()
        return "".join(printed)

    assert re.search("buyer +running", paste(start))
    with seller.http() as http:
        wait_for(lambda: Decimal(http.get("/v1/ledger").json()["redeemed_usd"]))
    assert Decimal(re.search(r"redeemed +(\S+)", paste(stop))[1]) > 0
    assert not any(
        file.exists() for file in (seller.home.api_file, buyer.home.api_file, seller.home.hub_file)
    )


def test_bash_completes_commands_and_options(tmp_path):
    script = """
        gpumarket --install-completion >&2 && . ~/.bashrc
        hook=$(complete -p gpumarket | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        tab() { COMP_WORDS=(gpumarket "$@"); COMP_CWORD=$#; $hook gpumarket; echo "${COMPREPLY[*]}"; }
        tab --home x ren; tab hub credit --r
    """
    env = {**os.environ, "HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-ec", script], env=env, text=True).split() == ["rent", "--ref"]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [
        page for page in ROOT.glob("docs/**/*.md") if f"]({page.relative_to(ROOT)}) |" not in readme
    ] == []


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text() == reference.reference(), "run: python -m tests.support.reference"


def test_the_files_that_the_manual_names_exist():
    named = re.findall(r"`((?:\w+/)+\w+\.py)`", MANUAL)
    assert len(named) > 30
    assert [name for name in named if not any((top / name).exists() for top in (ROOT, SOURCE))] == []


def test_the_picture_of_the_folders_is_the_tree_in_the_order_of_its_imports():
    (picture,) = blocks((ROOT / "docs/architecture.md").read_text(), "text")
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    assert re.findall(r"^(\w+)(?:/|\.py)", picture, re.MULTILINE) == contracts[0]["layers"]
    roles = {path.parent.name for path in SOURCE.glob("node/*/__init__.py")}
    assert set(re.findall(r"^  (\w+)/", picture, re.MULTILINE)) == roles


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                target
            )


def test_every_example_offer_can_be_sold():
    texts = [path.read_text() for path in ROOT.glob("examples/*.json")]
    texts += blocks((ROOT / "docs/selling.md").read_text(), "json")
    assert len(texts) > 2
    assert all(offers_to_sell(load_json(text), Choices(), 0) for text in texts)


async def test_the_simulators_example_passes(market):
    (source,) = blocks((ROOT / "docs/simulator.md").read_text(), "python")
    exec(source, names := {})
    await names["test_a_lease_outlives_a_crash"](market)
    assert market.evidence.rents


async def test_the_settlement_example_vetoes_a_stranger(tmp_path):
    (source,) = blocks((ROOT / "docs/settlement.md").read_text(), "python")
    exec(source, names := {})
    club = names["Club"]("alice,bob", tmp_path)
    await club.authorise("lease", {"buyer": "bob"})
    with pytest.raises(Veto, match="members only"):
        await club.authorise("lease", {"buyer": "eve"})


def test_the_clients_example_runs_a_job_on_a_practice_market(tmp_path):
    (scenario := tmp_path / "steady.toml").write_text(
        """
        hub = { share = 1 }
        agent_share = 0
        sellers = [{ gpu = "H100", vram_gb = 80, cards = 8, jobs = true, usd_per_hour = [1.50, 1.90] }]
        buyers = [{ request = {}, lease_minutes = 10 }]
        """
    )
    options = ["--json", "--scenario", scenario, "--peers", "3", "--speed", "200", "--minutes", "1440"]
    strategy = [sys.executable, "-c", blocks((ROOT / "docs/client.md").read_text(), "python")[0]]
    command = [sys.executable, "-m", "sim", "practice", *options, "--", *strategy]
    report = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert (report["jobs"], report["left_running"]) == ({"completed": 1}, 0)
