"""Released versions, run from their wheels on today's dependencies."""

import zipfile
from pathlib import Path

import dns.resolver
import pytest

WHEELS = {path.name.split("-")[1]: path for path in Path(__file__).parents[1].glob("releases/wheels/*.whl")}


@pytest.fixture(scope="session", params=sorted(WHEELS))
def released(request, tmp_path_factory):
    """The variables with which Python runs a release in place of this checkout."""
    try:
        dns.resolver.Resolver()
    except dns.resolver.NoResolverConfiguration:
        pytest.skip("0.1.0 cannot start on a machine with no name server")
    folder = tmp_path_factory.mktemp("release")
    with zipfile.ZipFile(WHEELS[request.param]) as wheel:
        wheel.extractall(folder)
    return {"PYTHONPATH": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
