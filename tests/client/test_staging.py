"""Files that wait on a node. There is no seller here, so a bid's job waits too."""

import os
import time
from contextlib import closing
from pathlib import Path

import pytest

from gpumarket import BadInput, CannotDo, Market
from gpumarket.api.staging import KEEP_INPUTS_S, KEEP_RESULTS_S, MAX_TOKEN_BYTES
from gpumarket.client.client import Client
from gpumarket.client.transport.address import Address
from gpumarket.client.transport.transfers import Transfer
from gpumarket.client.transport.websocket import Session
from tests.support.daemons import wait_for


@pytest.fixture(scope="module")
def node(shared_daemon):
    return shared_daemon().up()


@pytest.fixture(scope="module")
def callers(node):
    made = (node.json("token", "create", name, "--scope", "buy") for name in ("ann", "bob"))
    return [Address(node.status["api"], token["token"]) for token in made]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "n").write_bytes(bytes(2**21))
    return tmp_path


def stage(caller, path, name):
    Transfer(caller, path, lambda _: None).stage(name)


def test_a_token_names_only_its_own_stages(callers, data):
    ann, bob = map(Client, callers)
    stage(callers[0], data, "mine")
    with pytest.raises(BadInput, match="holds no whole upload"):
        bob.run({"image": "python", "inputs": "staged:mine"})
    with pytest.raises(BadInput, match="staged:NAME with a NAME of up to 64 letters"):
        bob.run({"image": "python", "outputs": "staged:../mine"})
    with pytest.raises(CannotDo, match="only as staged:NAME"):
        bob.run({"image": "python", "inputs": str(data)})
    assert ann.run({"image": "python", "inputs": "staged:mine"})["state"] == "pending"


@pytest.mark.parametrize(
    ("order", "code"),
    [
        ({"bytes": MAX_TOKEN_BYTES + 1}, "no_room"),
        ({"bytes": 1, "name": "../n"}, "bad_input"),
        ({"bytes": 1, "name": "a/n"}, "bad_input"),
        ({"size": 1}, "bad_input"),
    ],
)
def test_an_upload_is_refused_before_its_first_byte(callers, order, code):
    with closing(Session(callers[0], "/v1/staged/big", order)) as session, pytest.raises(Exception) as caught:
        session.receive()
    assert caught.value.code == code


def test_an_upload_is_held_to_the_size_that_it_stated(callers, data):
    with pytest.raises(CannotDo, match="more than the 1 MiB"):
        Transfer(callers[0], data, lambda _: None)._send("/v1/staged/liar", bytes=2**20)
    with pytest.raises(BadInput, match="holds no whole upload"):
        Client(callers[0]).run({"image": "python", "inputs": "staged:liar"})


def test_an_upload_takes_over_from_one_that_was_cut_off(callers, data):
    with closing(Session(callers[0], "/v1/staged/twice", {"bytes": 1})) as silent:
        silent.receive()
        stage(callers[0], data, "twice")
        with pytest.raises(CannotDo, match="taken over"):
            silent.receive()


@pytest.mark.parametrize(("route", "more"), [("/v1/jobs", {}), ("/v1/bids", {"expires_in_ms": 1})])
def test_only_a_repeat_may_name_inputs_that_are_gone(callers, data, route, more):
    ann, order = Client(callers[0]), {"image": "python", "inputs": "staged:once", **more}
    stage(callers[0], data, "once")
    first = ann.finish(ann.caller.call("POST", route, order, key="first"))
    wait_for(lambda: all(job["finished"] for job in ann.jobs()))
    stage(callers[0], data, "another")
    assert ann.finish(ann.caller.call("POST", route, order, key="first"))["id"] == first["id"]
    with pytest.raises(BadInput, match="holds no whole upload"):
        ann.finish(ann.caller.call("POST", route, order, key="second"))


def test_what_no_order_needs_is_deleted(node, callers, data):
    def after(idle_s):
        for each in root.glob("*/*"):
            os.utime(each, (then := time.time() - idle_s - 1, then))
        stage(callers[0], data / "n", "latest")  # Every upload tidies up first.
        return sorted(path.name for path in root.glob("of-*/*/*/*") if path.parts[-3] != "latest")

    root = node.home.path / "staged"
    for name in ("unclaimed", "waiting"):
        (data / name).write_text(name)
    stage(callers[0], data / "unclaimed", "unclaimed")
    (old := root / "of-owner/old/out").mkdir(parents=True)
    (old / "result").write_text("of a job long ago")
    with Market(callers[1].url, callers[1].token) as market:
        with market.bid(image="python", inputs=data / "waiting") as bid:
            assert "unclaimed" in after(0)
            assert after(KEEP_INPUTS_S) == ["result", "waiting"]
            assert after(KEEP_RESULTS_S) == ["waiting"]
        assert market.wait(bid.jobs[0]).state == "cancelled"
        assert after(0) == []


def test_a_volumes_copy_that_a_killed_node_left_behind_is_deleted(node, callers, data):
    root = node.home.path / "staged"
    (left := root / "copy-of-a-crash" / "files").mkdir(parents=True)
    (left / "weights").write_text("large")
    stage(callers[0], data / "n", "latest")
    with Market(callers[0].url, callers[0].token) as market:
        market.upload_to_volume("work", data / "n", "/n")
        market.download_from_volume("work", "/n", data / "back")
    assert (data / "back").read_bytes() == (data / "n").read_bytes()
    wait_for(lambda: not [*root.glob("copy-*")])


def test_data_that_was_never_uploaded_is_named_as_data(callers):
    with closing(Client(callers[0])) as ann, pytest.raises(BadInput, match=r"^data: .* no whole upload"):
        ann.run({"image": "python", "data": ["staged:never:/data"]}, None, None)


def test_other_files_sent_to_the_same_stage_need_room_of_their_own(node, data):
    caller = Address(node.status["api"], node.json("token", "create", "cy", "--scope", "buy")["token"])
    stage(caller, data, "again")
    (found,) = node.home.path.glob("staged/*/again")
    (found.parent / "rest").mkdir()
    with (found.parent / "rest/sparse").open("wb") as file:
        file.truncate(MAX_TOKEN_BYTES - 7 * 2**19)  # Which leaves nearly 1.5 MiB.
    stage(caller, data, "again")
    (data / "n").rename(data / "m")
    with pytest.raises(CannotDo) as caught:
        stage(caller, data, "again")
    assert (caught.value.code, (found / "in/m").exists()) == ("no_room", False)


def test_a_key_that_is_used_again_leaves_the_first_orders_inputs_alone(node, callers, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "word").write_text(name)
    with (
        Market(callers[0].url, callers[0].token) as market,
        market.bid(image="python", inputs=tmp_path / "first", key="step") as bid,
    ):
        assert market.bid(image="python", inputs=tmp_path / "first", key="step").id == bid.id
        with pytest.raises(BadInput, match="another bid"):
            market.bid(image="python", inputs=tmp_path / "second", key="step")
        assert Path(node.client.bid(bid.id)["order"]["inputs"], "word").read_text() == "first"
