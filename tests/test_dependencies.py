import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def least_versions(lines):
    return {
        canonicalize_name(requirement.name): [
            each.version for each in requirement.specifier if "=" in each.operator
        ]
        for requirement in map(Requirement, lines)
    }


def test_the_least_version_of_each_dependency_is_the_one_that_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines
    ]
    pinned = least_versions((ROOT / "constraints.txt").read_text().splitlines()[1:])
    required = least_versions([*project["dependencies"], *extras])
    assert required == {name: pinned[name] for name in required}
