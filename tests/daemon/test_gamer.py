"""A gamer's commands, on real daemons whose cards are those of a test-built NVML library."""

import os
from datetime import datetime, timedelta

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from gpumarket.records.errors import CannotDo
from sim.fakes.nvml import UNKNOWN_ERROR, geforce
from tests.support.daemons import wait_for


def words(text):
    return " ".join(text.split())


def metrics(node):
    with node.http() as http:
        families = text_string_to_metric_families(http.get("/metrics").text)
    return {
        (s.name.removeprefix("gpumarket_"), *s.labels.values()): s.value for f in families for s in f.samples
    }


def test_from_one_command_to_sell_to_the_card_back(daemon, nvml, program, fake_command, tmp_path):
    held = tmp_path / "held"
    folder = fake_command(
        "systemd-inhibit", f"for last; do :; done; [ $last = cat ] && echo $$ > {held}; exec $last"
    )
    cards = nvml(geforce())
    seller = daemon("seller").up(env={**cards.env, "PATH": f"{folder}:{os.environ['PATH']}"})
    buyer = daemon("buyer").up(peer=seller)
    cards.use(0, (program("gnome-shell").pid, 500, 40), (program("firefox").pid, 1200, 25))

    told = words(
        seller.run("sell", "--gpu", "4090", "--electricity", "0.30", "--playing", "MyGame.exe").stderr
    )
    for fact in (
        "1 x NVIDIA GeForce RTX 4090",
        "0.135",
        "joined through 1 peer",
        "IOUs",
        "No jobs",
        "Start a game",
    ):
        assert fact in told
    (row,) = wait_for(lambda: buyer.client.search({}))
    assert row["offer"]["gpumarket"]["source"] == "detected" and row["offer"]["price"]["commitment"]

    def preempted(cause):
        wait_for(lambda: buyer.client.search({}))
        lease = buyer.client.rent({})["id"]
        holder = wait_for(lambda: held.exists() and held.read_text().strip())
        held.unlink()
        cause()
        wait_for(lambda: seller.client.lease(lease)["why"] and not os.path.exists(f"/proc/{holder}"))  # noqa: PTH110
        return buyer.client.release(lease)["why"]

    assert preempted(lambda: seller.run("pause")) == "paused"
    assert "Selling is on" in seller.run("resume").stdout
    assert preempted(lambda: cards.use(0, (program("cs2").pid, 3000, 95))) == "owner"
    assert "cs2 is using it" in words(seller.run("cards").stdout)
    figures = metrics(seller)
    assert (
        figures["card_load_ratio", "0", "rtx-4090"] == 0.95
        and figures["card_state", "0", "rtx-4090", "busy"] == 1
    )
    assert figures["earned_usd_total",] == metrics(buyer)["spent_usd_total",] > 0
    assert httpx.get(f"{seller.status['api']}/metrics", trust_env=False).status_code == 401

    cards.use(0)
    wait_for(lambda: seller.client.set_paused(False) and seller.client.cards()[0]["state"] == "idle")
    assert preempted(lambda: program("mygame")) == "owner"
    cards.set(0, all=UNKNOWN_ERROR)
    wait_for(lambda: seller.client.cards()[0]["state"] == "failed")


def test_a_paused_seller_lets_go_of_the_driver_and_looks_before_it_sells_again(daemon, nvml, program):
    cards = nvml(geforce())
    seller = daemon("seller").up(env=cards.env)
    seller.run("sell", "--price", "1")
    node = psutil.Process(seller.status["pid"])
    assert node.children()
    seller.run("pause")
    wait_for(lambda: not [child for child in node.children() if child.status() != psutil.STATUS_ZOMBIE])
    cards.use(0, (program("cs2").pid, 3000, 95))
    seller.run("resume")
    assert seller.client.offers()[0]["free"] == 0
    wait_for(lambda: "cs2 is using it" in words(seller.run("cards").stdout))


def test_sell_says_what_it_keeps_what_it_cannot_see_and_what_is_still_on_sale(daemon, nvml):
    seller = daemon().up(env=nvml(geforce(metered=None), geforce(name="NVIDIA GeForce RTX 3060")).env)
    day = f"{datetime.now() + timedelta(days=3):%a}"
    seller.client.sell({"price": "0.3", "hours": [day], "max_temp_c": 80})
    told = words(seller.run("sell", "--gpu", "4090", "--price", "0.4").stderr)
    for fact in (f"{day}, local time", "80 °C", "any Steam game", "will NOT stop a job", "unsell rtx-3060"):
        assert fact in told
    assert "rtx-3060: it is outside its hours, until" in words(seller.run("offers").stderr)
    assert "--notice: it may be 10m" in words(seller.run("sell", "--notice", "20m", code=2).stderr)
    assert "--max-temp: it is in Celsius" in words(seller.run("sell", "--max-temp", "176", code=2).stderr)


def test_two_homes_never_sell_one_card(daemon, nvml):
    env, order = nvml(geforce()).env, {"price": "0.3", "gpu": ["4090"]}
    first, second = daemon("first").up(env=env), daemon("second").up(env=env)
    first.client.sell(order)
    with pytest.raises(CannotDo, match=f"{first.home.path} already sells"):
        second.client.sell(order)
    first.run("down")
    second.client.sell(order)
    first.up(env=env)
    wait_for(lambda: str(second.home.path) in (first.client.cards()[0]["detail"] or ""))
    assert first.client.offers()[0]["free"] == 0
    second.client.unsell(None)
    wait_for(lambda: first.client.offers()[0]["free"])


def test_under_wsl_sell_says_that_it_cannot_see_a_game(daemon, nvml):
    seller = daemon().up(env={**nvml(geforce()).env, "WSL_DISTRO_NAME": "Ubuntu"})
    told = words(seller.run("sell", "--price", "0.3", "--dry-run").stderr)
    assert "a game will NOT stop a job" in told and "--hours" in told and "gpumarket pause" in told
    assert seller.client.offers() == []


def test_benchmark_lists_only_what_it_measured_and_doctor_names_each_mend(daemon, nvml, fake_command):
    cards = nvml(geforce())
    seller = daemon("seller").up(env=cards.env)
    buyer = daemon("buyer").up(peer=seller)
    seller.client.sell({"price": "0.3", "gpu": ["4090"]})
    broken = (
        fake_command("python", 'case "$2" in *cuda*) echo "CUDA error: busy" >&2; exit 1;; esac') / "python"
    )
    found = seller.json("benchmark", "--python", broken)
    assert found["gflops"] == {} and found["skipped"]["compute of rtx-4090 0"] == "CUDA error: busy."
    assert "network.p2p.latency.us" in found["labels"] and "network.upload.bw.mbps" not in found["labels"]
    assert any(key.startswith("storage.") for key in found["labels"])
    wait_for(
        lambda: [r for r in buyer.client.search({}) if found["labels"].keys() <= r["offer"]["labels"].keys()]
    )

    checks = {check["check"]: check for check in seller.json("doctor", env=cards.env, code=1)}
    results = {name: checks[name]["result"] for name in ("node", "cdi", "clock", "reachability", "hub")}
    assert results == {"node": "ok", "cdi": "failed", "clock": "ok", "reachability": "ok", "hub": "warning"}
    assert "RTX 4090" in checks["driver"]["found"] and "nvidia-ctk cdi generate" in checks["cdi"]["mend"]
    assert {"podman", "limits"} < checks.keys()
    assert all(check["mend"] for check in checks.values() if check["result"] in ("failed", "warning"))


@pytest.mark.skipif(os.path.exists("/dev/kfd"), reason="this machine has an AMD card")  # noqa: PTH110
def test_with_no_gpu_sell_points_to_an_offer(daemon, nvml):
    assert "sell --offer FILE" in words(daemon().up(env=nvml().env).run("sell", code=1).stderr)
