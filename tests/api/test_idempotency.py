"""Idempotency-Key, on the routes that do not store it with what they make."""

from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture(scope="module")
def node(shared_daemon):
    return shared_daemon().up("--private")


def post(client, path, key, body=None):
    return client.post(f"/v1/{path}", json=body, headers={"idempotency-key": key})


def test_a_repeat_gets_the_first_answer_also_after_a_crash(node):
    orders = {"tokens": {"name": "once", "scopes": ["read"]}, "invites": {}, "pause": None}
    with node.http() as owner, ThreadPoolExecutor(4) as pool:
        first = {}
        for path, body in orders.items():
            repeats = [pool.submit(post, owner, path, "k", body) for _ in range(4)]
            (first[path],) = {repeat.result().raise_for_status().content for repeat in repeats}
        owner.post("/v1/resume")
        node.kill()
        node.up()
        assert {path: post(owner, path, "k", body).content for path, body in orders.items()} == first
        assert len(owner.get("/v1/members").json()) == 1 and not owner.get("/v1/status").json()["paused"]
        secret = post(owner, "tokens", "k", {"scopes": ["read"], "name": "once"}).json()["token"]
    assert not any(secret.encode() in file.read_bytes() for file in node.home.path.glob("node.db*"))


@pytest.mark.parametrize(
    ("path", "body", "other"),
    [
        ("tokens", {"name": "a", "scopes": ["read"]}, {"name": "a", "scopes": ["buy"]}),
        ("search", {"count": 1}, {"count": 2}),
        ("bids", {"count": 1}, {"count": 2}),
        ("jobs", {"image": "a"}, {"image": "b"}),
    ],
)
def test_a_key_is_for_one_request(node, path, body, other):
    with node.http() as owner:
        assert (
            post(owner, path, "mine", {"nonsense": 1}).status_code == 400
        )  # What failed does not use it up.
        assert [post(owner, path, "mine", each).status_code for each in (body, other, body)] == [
            200,
            422,
            200,
        ]
        assert [post(owner, path, key, body).status_code for key in ("", "k" * 256)] == [400, 400]


def test_each_token_has_keys_of_its_own(node):
    with node.http() as owner, node.http() as agent:
        secret = owner.post("/v1/tokens", json={"name": "agent", "scopes": ["buy", "sell"]}).json()["token"]
        agent.headers["authorization"] = f"Bearer {secret}"
        assert len({post(client, "bids", "same").json()["id"] for client in (owner, agent, agent)}) == 2
        for client in (owner, agent):
            post(client, "pause", "same")
            assert owner.get("/v1/status").json()["paused"]
            owner.post("/v1/resume")
