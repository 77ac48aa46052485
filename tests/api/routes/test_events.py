"""The stream of events, from real daemons."""

import json
import os
import signal
import socket
from contextlib import ExitStack, contextmanager
from itertools import islice, takewhile

from pydantic import TypeAdapter

from gpumarket.api.routes.events import MAX_STREAMS_OF_A_TOKEN
from gpumarket.daemon.lock import holder
from gpumarket.schema.bids import BidJson
from gpumarket.schema.events import AskJson
from gpumarket.schema.jobs import JobJson
from gpumarket.schema.market import LeaseJson
from sim.market import offer
from tests.support.daemons import wait_for

SHAPES = {"ask": AskJson, "bid": BidJson, "lease": LeaseJson, "job": JobJson}


@contextmanager
def listening(client, after=None, **query):
    """The id at which it begins, and its events, each as its kind, its data and its id."""

    def messages():
        while True:
            yield dict(line.split(": ", 1) for line in takewhile(bool, lines))

    def events():
        for message in filter(lambda message: "data" in message, blocks):
            kind, data = message["event"], json.loads(message["data"])
            assert kind == "reset" or TypeAdapter(SHAPES[kind]).validate_python(data, strict=True) == data
            yield kind, data, message["id"]

    with client.stream("GET", "/v1/events", params=query, headers={"last-event-id": after or ""}) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        lines, blocks = response.iter_lines(), messages()
        yield next(blocks)["id"], events()


def test_a_reader_misses_nothing_across_a_crash_and_sees_only_its_own(pair):
    agent = pair.token("buy")
    with listening(agent, kinds="lease,bid,job") as (start, _):
        pass
    pair.owner.post("/v1/leases"), pair.owner.post("/v1/bids", json={"gpu": ["H100"]})
    lease = agent.post("/v1/leases").json()["id"]
    wait_for(lambda: agent.get(f"/v1/leases/{lease}").json()["billed_ms"] > 400)  # Vouchers are no events.
    agent.delete(f"/v1/bids/{agent.post('/v1/bids', json={'gpu': ['H100']}).json()['id']}")
    pair.crash()
    agent.delete(f"/v1/leases/{lease}")
    wait_for(lambda: agent.get(f"/v1/leases/{lease}").json()["settled"])
    agent.post("/v1/jobs", json={"image": "a"})
    with listening(agent, start, kinds="lease,bid,job") as (_, events):
        seen = list(takewhile(lambda event: event[1]["state"] != "failed", events))
    told = [f"{kind} {data['state']}" for kind, data, _ in seen]
    assert told[:5] == ["lease starting", "lease running", "bid open", "bid cancelled", "lease ended"]
    assert set(told[5:-1]) <= {"lease ended"} and seen[-2][1]["settled"] and told[-1] == "job pending"
    with listening(agent, seen[2][2], kinds="lease,bid,job") as (_, events):
        assert list(islice(events, len(seen) - 3)) == seen[3:]
    printed = pair.buyer.run("events", "--kind", "bid", "--after", seen[2][2], "--limit", 1, "--json").stdout
    assert json.loads(printed)["data"] == seen[3][1]


def test_asks_that_come_and_go_are_events_and_a_restart_is_a_reset(pair):
    with listening(pair.owner, kinds="ask") as (_, events):
        ours = (event for event in events if event[1]["gpu"] == "T4")
        pair.seller.sell({**offer("T4", "0.1"), "id": "t4"})
        _, came, came_id = next(ours)
    assert (came["offer_id"], came["on_sale"], came["usd_per_hour"]) == ("t4", True, "0.100000")
    pair.seller.run("unsell", "t4")
    with listening(pair.owner, came_id, kinds="ask") as (_, events):
        _, went, went_id = next(event for event in events if event[1]["gpu"] == "T4")
    assert (went["offer_id"], went["on_sale"], went["free"]) == ("t4", False, 0)
    pair.crash()
    with listening(pair.owner, went_id, kinds="ask") as (_, events):
        (kind, data, _), (_, ask, _) = islice(events, 2)
    assert (kind, data, ask["gpu"]) == ("reset", {"kinds": ["ask"]}, "RTX 4090")
    told = pair.buyer.run("events", "--kind", "ask", "--current", "--limit", 2).stdout
    assert "reset" in told and "RTX 4090 at $3.60" in told


def test_a_token_cannot_take_all_the_connections(pair):
    agent = pair.token("read")
    with ExitStack() as streams:
        for _ in range(MAX_STREAMS_OF_A_TOKEN):
            streams.enter_context(listening(agent))
        assert agent.get("/v1/events").json()["code"] == "too_many_requests"

    def is_let_in():
        with agent.stream("GET", "/v1/events") as response:
            return response.status_code == 200

    wait_for(is_let_in)


def test_a_reader_that_takes_nothing_holds_up_neither_the_node_nor_its_stopping(pair):
    url, long_bid = pair.owner.base_url, {"image": "a", "command": ["x" * 60_000], "gpu": ["H100"]}
    with socket.socket() as stuck:
        stuck.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stuck.connect((url.host, url.port))
        authorization = pair.owner.headers["authorization"]
        stuck.sendall(
            f"GET /v1/events HTTP/1.1\r\nhost: a\r\nauthorization: {authorization}\r\n\r\n".encode()
        )
        assert stuck.recv(12) == b"HTTP/1.1 200"
        bid = pair.owner.post("/v1/bids", json=long_bid).json()["id"]
        for priority in range(1, 150):  # 9 MB, which is more than the kernel buffers.
            pair.owner.patch(f"/v1/bids/{bid}", json={"priority": priority}).raise_for_status()
        assert pair.owner.post("/v1/leases").json()["state"] == "running"
        os.kill(holder(pair.buyer.home.path, "node"), signal.SIGTERM)  # `down` would kill a node that hangs.
        wait_for(lambda: holder(pair.buyer.home.path, "node") is None)
