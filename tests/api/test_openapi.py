"""/openapi.json against the running server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# These would make folders, try devices, or name registries, all of them chosen at random.
_OF_THE_MACHINE = ("inputs", "outputs", "devices", "registries")
_PRICE = {"amount": 1, "currency": "USD", "interval": "hour"}
_CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,"
    "negative_data_rejection"
)


@pytest.fixture(scope="module")
def described(pair):
    return pair.owner.get("/openapi.json").json()


def bodies(described):
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                yield method, path, body["schema"]


def test_the_server_does_what_its_description_says(pair, described, tmp_path):
    """SCHEMATHESIS_PHASES=coverage,fuzzing SCHEMATHESIS_EXAMPLES=60 looks harder, and SCHEMATHESIS_SEED elsewhere."""
    pair.owner.post("/v1/leases")
    safe = json.loads(json.dumps(described))
    for _, _, body in bodies(safe):
        for name in _OF_THE_MACHINE:
            body["properties"].pop(name, None)
    (path := tmp_path / "openapi.json").write_text(json.dumps(safe))
    options = {
        "--url": pair.owner.base_url,
        "--header": f"Authorization: {pair.owner.headers['authorization']}",
        "--checks": _CHECKS,
        "--phases": os.environ.get("SCHEMATHESIS_PHASES", "fuzzing"),
        "--max-examples": os.environ.get("SCHEMATHESIS_EXAMPLES", 3),
        "--seed": os.environ.get("SCHEMATHESIS_SEED", 1),
        # One never ends, two take seconds, one restarts the node, and the last changes how this machine starts.
        "--exclude-path-regex": "^/v1/(events|speed|checkup|market|setup)$",
        "--suppress-health-check": "all",
        "--generation-database": "none",
    }
    command = [Path(sys.executable).with_name("schemathesis"), "run", path, "--no-shrink", "--no-color"]
    command += [f"{name}={value}" for name, value in options.items()]
    env = {**os.environ, "NO_PROXY": "*"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_two_shapes_share_a_name(described):
    """Both would be named after their modules, and so would the classes of a generated client."""
    assert [name for name in described["components"]["schemas"] if "__" in name] == []


def test_every_stated_bound_is_the_real_one(pair, described):
    sound = {
        "/v1/search": {},
        "/v1/plan": {
            "offers": {"name": "a", "gpu": {"model": "T4"}, "price": _PRICE},
            "voucher_every_ms": 100,
        },
        "/v1/bids": {"gpu": ["H100"], "image": "a"},
    }
    tried = 0
    for method, path, body in bodies(described):
        for name, field in body["properties"].items() if path in sound else ():
            # A cap is also tried on the card, and there is none here.
            if (field := field.get("anyOf", [field])[0])["type"] == "integer" and name != "max_power_w":
                least, most = field["minimum"], field["maximum"]
                others = {"credit_window_ms": 86_400_000} if name == "voucher_every_ms" else {}
                others |= (
                    {"nodes": 2} if name in ("max_latency_ms", "min_bandwidth_bps", "replace_ms") else {}
                )
                statuses = [
                    pair.owner.request(method, path, json={**sound[path], **others, name: value}).status_code
                    for value in (least - 1, least, most, most + 1)
                ]
                assert statuses == [400, 200, 200, 400], (path, name)
                tried += 1
    assert tried > 20
