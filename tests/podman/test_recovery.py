"""Jobs when a seller takes its cards back, or either daemon dies."""

import subprocess
from pathlib import Path

from gpumarket.machine.keeping import write_deadline
from gpumarket.records.money import read_usd
from tests.support.daemons import frozen, wait_for
from tests.support.forked import SLOWNESS

COUNT = """trap 'echo got TERM; exit' TERM; n=$(cat /checkpoint/n || echo 0); echo from $n on $(ls /dev/stand-ins-*)
while [ $n -lt 4 ] || [ -e /dev/stand-ins-*/gpu0 ]; do
  n=$((n + 1)); echo $n > /checkpoint/draft; mv /checkpoint/draft /checkpoint/n; echo step $n; sleep 0.3
done; cat /in/word > /out/done"""
UNTIL_TOLD = "echo begun; until [ -e /in/go ]; do sleep 0.1; done; echo told | tee /out/result"


def test_a_preempted_job_finishes_on_a_second_seller_without_starting_again(new_pair, daemon, rig, tmp_path):
    pair = new_pair()
    pair.sell(second := daemon("second").up(peer=pair.buyer), "7.2", rig.devices[2:3])
    (tmp_path / "word").write_text("hi")
    job = pair.detach(COUNT, "--retry", "--budget", "1", "--in", tmp_path / "word", "--out", tmp_path / "out")
    wait_for(lambda: "step 2" in pair.output(job))
    assert pair.seller.json("release", job["lease"])["reason"] == "reclaimed"

    job = pair.finished(job)
    lines = pair.output(job).splitlines()
    last_step = int(lines[(at := lines.index("got TERM")) - 1].split()[1])
    assert lines[0] == "from 0 on gpu0"
    # The signal may come between saving a step and printing it.
    assert lines[at + 1] in (f"from {last_step} on gpu2", f"from {last_step + 1} on gpu2")
    assert (job["state"], (tmp_path / "out/done").read_text()) == ("completed", "hi")
    first, then = map(pair.buyer.client.lease, job["leases"])
    assert read_usd(then["record"]["budgetUsd"]) == 1_000_000 - read_usd(first["paid_usd"])
    assert then["seller"] == second.status["key"]


def test_a_job_that_ignores_its_notice_is_killed_and_its_card_is_free_only_then(new_pair):
    pair = new_pair("--notice", "4s")
    job = pair.detach("trap '' TERM; echo deaf; sleep 999", "--count", "2")
    wait_for(lambda: pair.output(job))
    pair.seller.client.release(job["lease"])
    wait_for(lambda: pair.seller.client.offers()[0]["free"])
    assert not pair.containers("--all")
    assert (pair.finished(job)["reason"], pair.finished(job)["exit_code"]) == ("preempted", 137)


def test_a_checkpoint_that_is_half_written_at_sigterm_replaces_no_whole_one(pair):
    script = """trap 'exit 0' TERM; echo whole > /checkpoint/m; until [ -e /in/go ]; do sleep 0.1; done
        (echo half; echo writing >&2; while :; do echo .; sleep 0.1; done) > /checkpoint/m & wait"""
    job = pair.detach(script)
    wait_for(lambda: pair.buyer.client.job(job["id"])["checkpoint"])
    pair.buyer.run("exec", job["id"], "--", "touch", "/in/go")
    wait_for(lambda: pair.buyer.client.log(job["id"])["output"])
    pair.seller.client.release(job["lease"])
    assert (Path(pair.finished(job)["checkpoint"]) / "m").read_text() == "whole\n"


def test_a_job_dies_at_its_deadline_when_the_sellers_daemon_is_killed(new_pair):
    pair = new_pair("--credit-window", f"{8 * SLOWNESS}s")
    job = pair.detach("sleep 999")
    assert pair.containers()
    pair.seller.kill()
    wait_for(lambda: not pair.containers())
    pair.seller.up()
    assert pair.finished(job)["reason"] == "lost"
    wait_for(lambda: not pair.containers("--all"))


def test_a_notice_that_began_while_the_daemon_slept_is_not_cut_short(new_pair):
    pair = new_pair()
    job = pair.detach(f"trap 'touch /out/warned' TERM; {UNTIL_TOLD}; sleep 0.5; echo saved")
    wait_for(lambda: pair.output(job))
    (folder,) = (path.parent for path in pair.seller.home.path.glob("sandbox/*/deadline"))
    with frozen(pair.seller):
        write_deadline(folder, 0, 600_000)
        wait_for((folder / "out/warned").exists)
        write_deadline(folder, 2**60, 0)  # As for an endpoint's replica, whose SIGTERM is held back.
        (folder / "in/go").touch()
        wait_for(lambda: not pair.containers())
    pair.finished(job)
    assert pair.output(job).endswith("saved\n")


def test_a_job_outlives_both_daemons_and_an_orphan_does_not(new_pair, rig, tmp_path):
    pair = new_pair()
    job = pair.detach(UNTIL_TOLD, "--out", tmp_path / "out")
    label = f"--label=gpumarket.node={pair.seller.status['key']}"
    subprocess.run(["podman", "create", label, rig.image, "true"], check=True, capture_output=True)
    for node in (pair.seller, pair.buyer):
        node.kill()
    for node in (pair.seller, pair.buyer):
        node.up()
    assert len(pair.containers("--all")) == 1
    pair.buyer.run("exec", job["id"], "--", "touch", "/in/go")
    assert (pair.finished(job)["state"], pair.output(job)) == ("completed", "begun\ntold\n")
    assert (tmp_path / "out/result").read_text() == "told\n"


def test_a_prepaid_job_goes_on_while_the_buyer_is_away_and_its_results_wait(new_pair, tmp_path):
    pair = new_pair("--credit-window", "8s")
    job = pair.detach(UNTIL_TOLD, "--prepay", "6h", "--out", tmp_path / "out")
    pair.buyer.kill()
    wait_for(lambda: pair.seller.client.lease(job["lease"])["served_ms"] > 12_000)
    (pair.seller.home.path / "sandbox" / job["lease"][7:39] / "in/go").touch()
    wait_for(lambda: pair.seller.client.lease(job["lease"])["reason"] == "completed")
    pair.buyer.up()
    job, sold = pair.finished(job), pair.seller.client.lease(job["lease"])
    assert (job["state"], (tmp_path / "out/result").read_text()) == ("completed", "told\n")
    assert (
        job["billed_ms"] == sold["billed_ms"] == sold["served_ms"] < 6 * 3_600_000 < sold["voucher"]["ms"] + 1
    )
