"""Released versions, run from their wheels on today's dependencies."""

import zipfile
from pathlib import Path

import dns.resolver
import pytest

WHEELS = {path.name.split("-")[1]: path for path in Path(__file__).parents[1].glob("releases/wheels/*.whl")}

# For tests of what that release lacks.
only_0_1_0 = pytest.mark.parametrize("released_version", ["0.1.0"], indirect=True)
after_0_1_0 = pytest.mark.parametrize("released_version", sorted(WHEELS.keys() - {"0.1.0"}), indirect=True)


@pytest.fixture(scope="session", params=sorted(WHEELS))
def released_version(request):
    return request.param


@pytest.fixture(scope="session")
def released(released_version, tmp_path_factory):
    """The variables with which Python runs a release in place of this checkout."""
    try:
        dns.resolver.Resolver()
    except dns.resolver.NoResolverConfiguration:
        if released_version == "0.1.0":
            pytest.skip("0.1.0 cannot start on a machine with no name server")
    folder = tmp_path_factory.mktemp("release")
    with zipfile.ZipFile(WHEELS[released_version]) as wheel:
        wheel.extractall(folder)
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
