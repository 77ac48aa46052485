"""Running a project again and again: what crosses, and what a seller keeps."""

import json
import os
import subprocess

import pytest

from gpumarket.machine.podman import over_all_users
from tests.podman.conftest import Pair
from tests.support.daemons import wait_for
from tests.support.released import only_0_1_0


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/weights").write_bytes(os.urandom(3_000_000))
    (tmp_path / "project/note").write_text("one\n")
    return tmp_path / "project"


def run(pair, script, *options, **how):
    """The job, once its seller has put its files away, with what it printed."""
    job = pair.buyer.json(*pair.order(script, *options, image=how.pop("image", None)), **how)
    wait_for(lambda: not (pair.seller.home.path / "sandbox" / job["lease"][7:39]).exists())
    return job["sent_bytes"], pair.output(job)


def test_a_second_run_sends_only_the_change_whatever_the_first_did_to_its_files(pair, project):
    spoil = "touch -r weights /tmp/t; echo x | dd of=weights conv=notrunc; touch -r /tmp/t weights; rm note; touch junk"
    assert run(pair, spoil, "--in", project)[0] > 3_000_000
    (project / "note").write_text("two\n")
    sent, printed = run(pair, "ls; cat note; sha256sum weights", "--in", project)
    assert sent < 1000
    assert printed == "note\nweights\ntwo\n" + subprocess.check_output(
        ["sha256sum", "weights"], cwd=project, text=True
    )


@pytest.mark.parametrize("where", [0, 1_000_000], ids=["its index", "an object"])
def test_a_damaged_cache_is_filled_again(pair, project, where):
    pair.seller.run("cache", "clear")
    _, expected = run(pair, "sha256sum weights", "--in", project)
    (cache,) = (pair.seller.home.path / "caches").iterdir()
    for path in (*cache.rglob("weights"), *cache.glob("trees/packs/*" if where else "trees/index.db")):
        spoil = over_all_users("dd", f"of={path}", "bs=1", f"seek={where}", "conv=notrunc", "status=none")
        subprocess.run(spoil, input=b"rot" * 5000, check=True)
    sent, printed = run(pair, "sha256sum weights", "--in", project)
    assert printed == expected and sent > 10_000


def test_each_buyer_has_a_bounded_cache_that_the_owner_sees_and_clears(new_pair, daemon, project):
    other = daemon("other").up()
    pair = new_pair(
        "--allow", other.status["key"], up=("--data-cache", "8MB", "--peer", other.status["addrs"][0])
    )
    run(pair, "true", "--in", project)
    wait_for(lambda: other.json("search", "--jobs"))
    assert other.json(*pair.order("true", "--in", project))["sent_bytes"] > 3_000_000

    def sizes():
        return {each["buyer"]: each["bytes"] for each in pair.seller.json("cache")["buyers"]}

    wait_for(
        lambda: not any((pair.seller.home.path / "sandbox").iterdir()) and sum(sizes().values()) <= 8 * 2**20
    )
    assert sizes().keys() == {pair.buyer.status["key"], other.status["key"]}
    assert run(pair, "true", "--in", project)[0] == 0
    pair.seller.run("cache", "clear", pair.buyer.status["key"][8:20])
    assert list(sizes()) == [other.status["key"]]


def test_a_buyer_can_ask_that_nothing_be_kept(pair, project):
    pair.seller.run("cache", "clear")
    assert run(pair, "cat /made", "--in", project, "--no-cache", "--setup", "echo yes >/made")[1] == "yes\n"
    wait_for(lambda: not pair.seller.json("cache")["buyers"])


def test_a_dearer_seller_that_has_the_files_is_chosen_but_not_past_the_ceiling(
    new_pair, daemon, rig, project
):
    pair, cheaper = new_pair(), daemon("cheaper")
    run(pair, "true", "--in", project)
    cheaper.up(peer=pair.seller)
    pair.sell(cheaper, "3.59", rig.devices[2:3])
    for options, seller in (
        ((), pair.seller),
        (("--wait", "1m"), pair.seller),
        (("--max-price", "3.595"), cheaper),
    ):
        job = pair.buyer.json(*pair.order("true", "--in", project, *options))
        assert pair.buyer.client.lease(job["lease"])["seller"] == seller.status["key"]
        assert ("worth its $0.01 an hour" in job["events"][1]["detail"]) == (seller is pair.seller)


def test_queued_jobs_run_in_order_on_the_folder_as_it_was_when_each_was_sent(pair, project):
    held, jobs = pair.buyer.json("rent", "--count", "2"), []
    for number in range(3):
        (project / "note").write_text(f"{number}\n")
        jobs.append(pair.detach("cat note", "--in", project, "--count", "2", "--wait", "5m"))
    (project / "note").unlink()
    assert pair.buyer.client.job(jobs[2]["id"])["waiting"] == "a free card that matches, with 2 ahead"
    assert "waits for a free" in pair.buyer.run("jobs", env={"COLUMNS": "200"}).stdout
    pair.buyer.run("release", held["id"])
    ends = [pair.finished(job)["events"][-1]["at"] for job in jobs]
    assert ends == sorted(ends) and [*map(pair.output, jobs)] == ["0\n", "1\n", "2\n"]


def test_data_is_read_only_and_any_user_reads_it(pair, project):
    (project / "note").chmod(0o600)
    script = "cat /in/set/note; touch /in/set/x 2>&1; true"
    _, printed = run(pair, script, "--data", f"{project}:/in/set", "--user", "1000")
    assert printed == "one\ntouch: /in/set/x: Read-only file system\n"


def test_a_set_up_runs_once_and_again_when_a_file_that_it_names_changes(pair, project):
    options = ("--in", project, "--setup", "echo setting up; cp note /made; chown 7 /made", "--env", "LEFT=1")
    assert run(pair, "stat -c %u /made", *options)[1] == "setting up\n7\n"
    (project / "other").touch()
    assert run(pair, "cat /made; echo $LEFT", *options[:4])[1] == "one\n\n"
    (project / "note").write_text("two\n")
    assert run(pair, "cat /made", *options)[1] == "setting up\ntwo\n"
    token = pair.buyer.client.create_token({"name": "other", "scopes": ["buy"]})["token"]
    order = pair.order(
        "true", "--setup", "echo logged in with $KEY >/login; echo again", "--secret", "KEY=hunter2"
    )
    assert [pair.buyer.run(*more, *order).stdout for more in ((), ("--token", token))] == ["again\n"] * 2
    own = json.loads((pair.seller.home.path / "own-images.json").read_text()).values()
    assert b"hunter2" not in subprocess.check_output(["podman", "inspect", *own])
    failed = pair.buyer.run(*pair.order("echo never", "--setup", "echo why; exit 9"), code=9)
    assert failed.stdout == "why\n" and "(setup)" in failed.stderr
    pair.seller.run("cache", "clear")


def test_a_private_image_is_sent_by_layer_and_gets_no_name_at_the_seller(pair, rig, tmp_path):
    def build(number):
        (tmp_path / "version").write_text(f"{number}\n")
        (tmp_path / "Containerfile").write_text(
            f'FROM {rig.image}\nCOPY version /\nENV FROM=image\nENTRYPOINT ["env"]\n'
        )
        return subprocess.check_output(
            ["podman", "build", "-q", "--pull-never", "-t", name, tmp_path], text=True
        ).strip()

    name, built = f"registry.invalid/{rig.image[10:]}:1", []
    try:
        for number, most in enumerate((2_000_000, 20_000)):
            built.append(build(number))
            sent, printed = run(pair, "echo $FROM $(cat /version)", "--send-image", image=name)
            assert printed == f"image {number}\n" and 0 < sent < most
        assert run(pair, "true", "--send-image", image=name)[0] == 0
        own = json.loads((pair.seller.home.path / "own-images.json").read_text()).values()
        assert (
            "FROM=image" in pair.buyer.run("run", "--image", name, "--send-image", "--setup", "true").stdout
        )
        layers = [
            {*each["RootFS"]["Layers"]}
            for each in json.loads(subprocess.check_output(["podman", "inspect", name, *own]))
        ]
        assert (
            layers[-1] & layers[-2] and not layers[0] & layers[-1]
        )  # Nobody can name them by the buyer's digests.
        assert "gpumarket-sent" not in subprocess.check_output(["podman", "images"], text=True)
        assert (
            "has no image"
            in pair.buyer.run(*pair.order("true", "--send-image", image="nope:1"), code=2).stderr
        )
    finally:
        pair.seller.run("cache", "clear")
        subprocess.run(["podman", "rmi", "--force", *built], capture_output=True)


def test_a_secret_reaches_the_job_and_is_stored_and_shown_nowhere(new_pair, tmp_path):
    hook = ("--hook", f"sh -c 'cat >>{tmp_path}/events'")
    pair, value = new_pair(up=hook), f"it's {os.urandom(8).hex()}\nlong"
    needle = value.split()[1]
    order = pair.order("sleep 600", "--secret", "TOKEN", "--detach", "--wait", "1m", "--retry")
    job = pair.buyer.json(*order, env={"TOKEN": value})
    wait_for(lambda: pair.buyer.client.job(job["id"])["state"] == "running")
    assert pair.buyer.run("exec", job["id"], "--", "sh", "-c", 'printf %s "$TOKEN"').stdout == value
    shown = [pair.buyer.run(name, "--json").stdout for name in ("jobs", "bids", "leases")]
    assert needle not in "".join(shown) + subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)

    pair.buyer.run("down")
    pair.buyer.up()
    assert pair.buyer.client.job(job["id"])["state"] == "running"
    pair.seller.run("pause")
    assert pair.finished(job)["reason"] == "secrets"
    wait_for(lambda: not any((pair.seller.home.path / "sandbox").iterdir()))
    root = subprocess.check_output(["podman", "info", "--format={{.Store.GraphRoot}}"], text=True).strip()
    places = [tmp_path, "/dev/shm", *(f"{root}/{each}" for each in ("libpod", "db.sql", "secrets"))]
    assert subprocess.run(["grep", "-rlas", "-D", "skip", needle, *places], capture_output=True).stdout == b""


@only_0_1_0
def test_an_old_seller_gets_the_snapshot_and_no_job_that_it_would_misread(rig, released, daemon, project):
    if os.geteuid():
        pytest.skip("0.1.0 runs jobs only as root")
    pair = Pair(lambda name: daemon(name, released if name == "seller" else {}), rig)
    assert "too old for --data" in pair.buyer.run(*pair.order("true", "--volume", "v:/v"), code=1).stderr
    first = pair.buyer.json(*pair.order("echo saved >/checkpoint/state", "--in", project))
    (project / "note").write_text("two\n")
    again = pair.buyer.run("run", "--resume", first["id"], "--", "cat", "note", "/checkpoint/state")
    assert again.stdout == "one\nsaved\n" and first["sent_bytes"] == 3_000_004
