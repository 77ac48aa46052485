"""What works under `podman run` works in a job."""

import os
import signal
import stat
import subprocess
import tarfile

import pytest

from sim.stand_ins import add_busybox
from tests.podman import corpus
from tests.podman.conftest import Pair
from tests.support.daemons import wait_for

# A shell that dies of SIGTERM, and below it a child that takes a while to save.
SAVER = """sh -c 'trap "sleep 0.5; echo saved | tee /out/model /checkpoint/model; exit" TERM
echo up; while :; do sleep 0.1; done' 2>/dev/null; echo never"""


@pytest.fixture(scope="module")
def image(rig, tmp_path_factory):
    base, names = tmp_path_factory.mktemp("image") / "base.tar", []
    with tarfile.open(base, "w") as tar:
        add_busybox(tar)
        corpus.add_files(tar)

    def make(*changes):
        names.append(f"{rig.image}-{len(names)}")
        corpus.build(base, names[-1], changes)
        return names[-1]

    yield make
    subprocess.run(["podman", "rmi", "--force", *names], capture_output=True)


@pytest.mark.parametrize("name", corpus.HABITS)
def test_a_job_does_as_plain_podman_does(pair, image, name):
    corpus.compare(pair, image(*corpus.HABITS[name].changes), corpus.HABITS[name])


def test_a_user_that_is_not_root_has_its_folders_and_their_modes_are_kept(pair, image, tmp_path):
    (tmp_path / "in/data").mkdir(parents=True)
    (tmp_path / "in/data/key").write_text("secret\n")
    (tmp_path / "in/data/key").chmod(0o600)
    script = """pwd; cat data/key; stat -c %a data/key; touch new data/new /checkpoint/new; cp -p data/key /out
        ln -s /out/key /out/latest; mkdir /out/shut; touch /out/shut/x; chmod 0 /out/shut/x /out/shut
        mkdir -m 0 /tmp/shut; httpd -p 80; sleep 1.5"""
    folders = ("--in", tmp_path / "in", "--out", tmp_path / "out")
    done = pair.buyer.run(*pair.order(f"set -e; {script}", *folders, image=image("USER app", "WORKDIR /app")))
    assert done.stdout == "/in\nsecret\n600\n"
    assert stat.S_IMODE((tmp_path / "out/key").stat().st_mode) == 0o600
    assert ((tmp_path / "out/latest").read_text(), (tmp_path / "out/shut/x").read_text()) == ("secret\n", "")
    lease = pair.buyer.json("jobs")[-1]["lease"]
    wait_for(lambda: not (pair.seller.home.path / "sandbox" / lease[7:39]).exists())


def test_what_is_copied_into_a_running_job_belongs_to_its_user(pair, image, tmp_path):
    job = pair.buyer.json(*pair.order("sleep 999", "--detach", image=image("USER app")))["id"]
    (tmp_path / "inner").mkdir(0o700)
    (tmp_path / "inner/key").touch(0o600)
    (tmp_path / "link").symlink_to("inner")
    pair.buyer.run("cp", tmp_path, f"{job}:/in/a/b")
    paths = ("/in/a", "/in/a/b", "/in/a/b/link", "/in/a/b/inner", "/in/a/b/inner/key")
    assert set(pair.buyer.run("exec", job, "--", "stat", "-c", "%U:%G", *paths).stdout.split()) == {"app:app"}
    pair.buyer.run("stop", job)


def test_a_job_sees_its_own_processors_and_leaves_no_zombies(pair, image):
    script = """pwd; nproc; echo $OMP_NUM_THREADS $PYTHONUNBUFFERED; grep -c '[,-]' /sys/devices/system/cpu/online
        (true &); exec sh -c 'sleep 0.3; ps -o stat | grep -c Z; true'"""
    assert pair.buyer.run(*pair.order(script, "--workdir", "/a/b/c")).stdout.split() == ["/a/b/c", *"11100"]
    own = pair.order(
        "echo $OMP_NUM_THREADS/$PYTHONUNBUFFERED",
        "--env",
        "OMP_NUM_THREADS=7",
        image=image("ENV PYTHONUNBUFFERED=0"),
    )
    assert pair.buyer.run(*own).stdout == "7/0\n"


def test_an_image_may_not_give_orders_to_the_runtime(pair, tmp_path):
    name = f"{pair.rig.image}-annotated"
    (tmp_path / "Containerfile").write_text(f"FROM {pair.rig.image}\nENV A=1\n")
    build = ["podman", "build", "--pull=never", "--annotation=run.oci.keep_original_groups=1", "--tag", name]
    subprocess.run([*build, tmp_path], capture_output=True, check=True)
    try:
        done = pair.buyer.run(*pair.order("echo ran", image=name), code=None)
    finally:
        subprocess.run(["podman", "rmi", "--force", name], capture_output=True)
    assert (done.stdout, "run.oci.keep_original_groups" in done.stderr) == ("", True)


def test_a_jobs_root_is_nobody_on_the_host(pair):
    job = pair.detach("touch /out/x; echo up; sleep 999")
    wait_for(lambda: pair.output(job))
    owner = (pair.seller.home.path / "sandbox" / job["lease"][7:39] / "out/x").stat().st_uid
    assert owner >= 100_000 and owner != os.getuid()
    pair.buyer.run("stop", job["id"])


@pytest.mark.parametrize("how", ["stop", "ctrl-c", "preemption"])
def test_the_child_of_a_shell_gets_sigterm_and_time_to_save(patient_pair, tmp_path, how):
    pair = patient_pair
    wait_for(lambda: pair.buyer.client.search({}))
    command = pair.buyer.command(*pair.order(SAVER, "--out", tmp_path))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "up\n"
        job = wait_for(lambda: [job for job in pair.buyer.client.jobs() if job["state"] == "running"])[0]
        if how == "ctrl-c":
            run.send_signal(signal.SIGINT)
        elif how == "stop":
            assert pair.buyer.json("stop", job["id"])["state"] == "cancelled"
        else:
            pair.seller.run("release", job["lease"])
        assert run.stdout.read() == "saved\n"
    job = pair.finished(job)
    assert (job["exit_code"], job["reason"]) == (143, "preempted" if how == "preemption" else None)
    assert (tmp_path / "model").read_text() == "saved\n" and os.listdir(job["checkpoint"]) == ["model"]  # noqa: PTH208


@pytest.fixture(scope="module")
def patient_pair(rig, shared_daemon):
    """Its notice is so long that a test would time out if a job that had saved were kept for all of it."""
    return Pair(lambda name: shared_daemon(f"patient-{name}"), rig, "--notice", "10m")
