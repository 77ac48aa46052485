"""Jobs through the real commands."""

import json
import os
import pty
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from gpumarket.records.money import read_usd
from sim.market import offer
from tests.support.daemons import wait_for

IDLE = "while :; do sleep 0.1; done"


def test_one_command_brings_back_a_jobs_output_files_and_exit_code(pair, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "train.sh").write_text(
        "echo $WHO in $PWD; echo warned >&2; mkdir /out/a; cp n /out/a; ln -s /etc /out/etc; exit 3"
    )
    (data / "n").write_bytes(numbers := os.urandom(3_000_000))
    options = (
        "--gpu",
        "T4",
        "--max-price",
        "4",
        "--in",
        data,
        "--out",
        tmp_path / "results",
        "--env",
        "WHO=me",
    )
    done = pair.buyer.run(*pair.order("sh train.sh", *options), code=3)
    assert done.stdout == "me in /in\n"
    assert all(part in done.stderr for part in ("warned", "failed (exit)", "links that lead outside: etc"))
    assert [path.name for path in (tmp_path / "results").iterdir()] == ["a"]
    assert (tmp_path / "results/a/n").read_bytes() == numbers

    job = pair.buyer.json("jobs")[-1]
    assert [event["state"] for event in job["events"]][:2] == ["pending", "pending"]
    ours, theirs = (node.client.lease(job["lease"]) for node in (pair.buyer, pair.seller))
    assert (ours["reason"], ours["settled"], ours["paid_usd"]) == ("completed", True, theirs["paid_usd"])
    wait_for(lambda: not (pair.seller.home.path / "sandbox" / job["lease"][7:39]).exists())
    assert pair.buyer.json("logs", job["id"]) == {
        "has_gap": False,
        "id": job["id"],
        "stdout": "me in /in\n",
        "stderr": "warned\n",
    }


def test_a_job_is_confined_and_sees_only_its_own_device(pair):
    first = pair.detach("ls /dev/stand-ins-*; " + IDLE)
    script = """ls /dev/stand-ins-*; grep -E 'CapBnd|NoNewPrivs' /proc/1/status; ls /sys/class/net
        df -m /dev/shm | awk 'NR == 2 {print $2}'; echo $NVIDIA_VISIBLE_DEVICES $A; mknod /tmp/x c 1 5 2>&1"""
    words = ("--env", "NVIDIA_VISIBLE_DEVICES=all", "--env", "A=--privileged")
    seen = pair.buyer.run(*pair.order(script, *words), code=1).stdout.split()
    assert seen[:9] == [
        "gpu1",
        "CapBnd:",
        "00000000800405fb",
        "NoNewPrivs:",
        "1",
        "lo",
        "512",
        "void",
        "--privileged",
    ]
    assert seen[-2:] == ["not", "permitted"]
    assert pair.output(first) == "gpu0\n"
    assert pair.buyer.json("release", first["id"])["id"] == first["lease"]
    assert pair.finished(first)["state"] == "cancelled"
    wait_for(lambda: not pair.containers("--all"))


@pytest.mark.parametrize(
    ("words", "reason", "is_billed"),
    [
        (["--image", "localhost/no-such-image", "--", "true"], "image", False),
        (["--", "--privileged"], "command", False),
        (["--", "sh", "-c", "sleep 1; tail /dev/zero"], "memory", True),
        (["--", "sh", "-c", "sleep 1; cat /dev/zero > /out/x"], "disk", True),
        (
            ["--", "sh", "-c", "for n in 1 2 3; do head -c 30000000 /dev/zero > /tmp/$n; done; sleep 99"],
            "disk",
            True,
        ),
        (["--for", "1s", "--", "sleep", "99"], "term", True),
    ],
)
def test_a_job_that_fails_ends_with_its_reason_and_the_right_bill(pair, words, reason, is_billed):
    wait_for(lambda: pair.buyer.client.search({}))
    done = subprocess.run(
        pair.buyer.command("run", "--json", "--image", pair.rig.image, *words), capture_output=True
    )
    job = json.loads(done.stdout)
    assert (job["state"], job["reason"], done.returncode) == ("failed", reason, job["exit_code"] or 1)
    assert (
        read_usd(job["paid_usd"]) == job["billed_ms"] == pair.seller.client.lease(job["lease"])["billed_ms"]
    )
    assert (job["billed_ms"] > 0) == is_billed


def test_ctrl_c_ends_the_lease(pair):
    with subprocess.Popen(pair.buyer.command(*pair.order("echo up; " + IDLE)), stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == b"up\n"
        run.send_signal(signal.SIGINT)
        run.communicate()
    job = pair.buyer.client.jobs()[-1]
    assert (run.returncode, job["state"], pair.seller.client.lease(job["lease"])["reason"]) == (
        130,
        "cancelled",
        "released",
    )


def test_a_held_lease_runs_one_job_after_another(pair):
    rented = pair.buyer.run("rent", "--jobs", "--json")
    lease = json.loads(rented.stdout)["id"]
    assert "run --lease" in rented.stderr
    for word in ("one", "two"):
        assert (
            pair.buyer.run(*pair.order(f"ls; touch {word} /out/x; echo {word}", "--lease", lease)).stdout
            == f"{word}\n"
        )
    assert pair.buyer.json("release", lease)["reason"] == "released"


def test_exec_cp_and_forward_reach_a_running_job(pair, tmp_path):
    buyer, job = pair.buyer, pair.detach("httpd -f -p 127.0.0.1:8080 -h /in")["id"]
    assert buyer.run("exec", job, "--", "sh", "-c", "tr a b; exit 5", input="aa", code=5).stdout == "bb"

    (page := tmp_path / "page").write_bytes(os.urandom(2_000_000))
    assert [buyer.json("cp", page, f"{job}:/in")["moved"] for _ in range(2)] == [2_000_000, 0]
    buyer.run("cp", f"{job}:/in/page", tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == page.read_bytes()
    buyer.run("exec", job, "--", "ln", "-s", tmp_path, "/out/link")
    for path, code in (("/out/link/page", 1), ("/out/../hosts", 2), ("/hosts", 2)):
        buyer.run("cp", f"{job}:{path}", tmp_path / "stolen", code=code)
        buyer.run("cp", page, f"{job}:{path}x", code=code)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["back", "page"]

    with subprocess.Popen(
        buyer.command("forward", job, "0:8080", "--json"), stdout=subprocess.PIPE
    ) as forward:
        url = f"http://127.0.0.1:{json.loads(forward.stdout.readline())['local_port']}/page"
        with ThreadPoolExecutor(4) as pool:
            pages = pool.map(
                lambda _: httpx.get(url, trust_env=False, verify=False, timeout=60).content, range(8)
            )
        assert set(pages) == {page.read_bytes()}

        ours, theirs = pty.openpty()
        command = buyer.command("exec", job, "--", "sh", "-c", "read word; tty; echo got $word")
        with subprocess.Popen(command, stdin=theirs, stdout=theirs):
            os.close(theirs)
            os.write(ours, b"hello\n")
            screen = b""
            with suppress(OSError):
                while data := os.read(ours, 1024):
                    screen += data
        assert b"/dev/pts/" in screen and b"got hello" in screen
        buyer.run("stop", job)
    assert forward.returncode == 0


def test_results_that_were_left_at_the_seller_are_deleted_once_they_are_copied(pair, tmp_path):
    assert (
        "put -- before it"
        in pair.buyer.run("run", "--image", pair.rig.image, "touch", "/out/x", code=2).stderr
    )
    job = pair.buyer.json(*pair.order("touch /out/x"))
    pair.buyer.run("cp", f"{job['id']}:/out", tmp_path)
    assert (job["results"], (tmp_path / "x").exists()) == ("left", True)
    wait_for(lambda: not (pair.seller.home.path / "sandbox" / job["lease"][7:39]).exists())


def test_no_device_backs_two_offers(pair):
    path = pair.seller.home.path.with_suffix(".other.json")
    path.write_text(json.dumps(offer("A10"), default=float))
    first = pair.rig.devices[0]
    for device, told in (
        (first, "another offer"),
        (first[:-1] + "alias-of-0", "sold twice"),
        ("--privileged", "not a CDI"),
    ):
        assert told in pair.seller.run("sell", "--offer", path, f"--device={device}", code=2).stderr


def test_where_podman_ignores_limits_the_ask_says_that_it_runs_no_jobs(rig, daemon, tmp_path):
    (tmp_path / "podman").write_text(
        '#!/bin/bash\nfor word; do shift; [[ $word = --memory* ]] || set -- "$@" "$word"; done\n'
        f'PATH={os.environ["PATH"]} exec podman "$@"\n'
    )
    (tmp_path / "podman").chmod(0o755)
    seller = daemon().up(env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    (listed,) = seller.sell(offer(), "--device", rig.devices[2])
    assert (listed["offer"]["gpumarket"]["jobs"], "does not limit memory" in listed["no_jobs"]) == (
        False,
        True,
    )
    assert "not set up to run jobs" in seller.run("run", "--image", rig.image, code=1).stderr
