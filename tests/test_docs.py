import re
from pathlib import Path

import pytest
import typer

from gpumarket.cli.main import build_app
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.records.jsontext import load_json

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("protocol/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
COMMANDS = dict(typer.main.get_command(build_app()).commands)
for group in ("hub", "wallet", "service", "members", "token"):
    COMMANDS |= {f"{group} {name}": command for name, command in COMMANDS[group].commands.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_documented(name):
    assert re.search(rf"(`|gpumarket ){name}\b", MANUAL)
    for parameter in COMMANDS[name].params:
        assert all(flag in MANUAL for flag in parameter.opts if flag.startswith("--"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    targets = re.findall(r"]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_example_offer_can_be_sold():
    texts = [path.read_text() for path in ROOT.glob("examples/*.json")]
    texts += re.findall(r"```json\n(.*?)```", (ROOT / "docs/selling.md").read_text(), re.DOTALL)
    assert len(texts) > 2
    assert all(offers_to_sell(load_json(text), Choices(), 0) for text in texts)


async def test_the_simulators_example_passes(market):
    (source,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/simulator.md").read_text(), re.DOTALL)
    exec(source, names := {})
    await names["test_a_lease_outlives_a_crash"](market)
    assert market.evidence.rents
