"""A stock Debian 13: no root, no compiler, no network, and the distribution's podman with crun on cgroup v2."""

import json
import os
import shlex

import pytest

from tests.tiers.first_sale import Club, published

CARD, DEVICE = "/dev/stand-ins-pc/gpu0", "gpumarket.test/pc=0"
# pytest would rewrite and compile every plug-in that is installed.
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/bin/python -m pytest -p pytest_trio.plugin -p pytest_timeout"


def test_the_job_tests_pass_without_root(tester, capsys):
    """GPUMARKET_VM_TESTS may hold other arguments for pytest in the guest, such as one file."""
    which = os.environ.get("GPUMARKET_VM_TESTS", "tests/podman")
    script = f"cd gpumarket; GPUMARKET_SUDO=1 GPUMARKET_TEST_SLOWNESS=10 {PYTEST} -v --timeout 3600 {which}"
    with capsys.disabled(), tester.start(script) as run:
        for line in run.stdout:
            print(line, end="", flush=True)
    assert run.returncode == 0


@pytest.fixture(scope="module")
def club(guest, tester):
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "gpumarket.test/pc",
        "devices": [{"name": "0", "containerEdits": {"deviceNodes": [{"path": CARD}]}}],
    }
    guest.root.run(
        f"""mkdir -p /etc/cdi $(dirname {CARD}); mknod -m 660 {CARD} c 1 5; chgrp video {CARD}
        echo {shlex.quote(json.dumps(spec))} >/etc/cdi/pc.json; apt-get update"""
    )
    friend = guest.account("tester")
    friend.setup = 'PATH="$HOME/gpumarket/.venv/bin:$PATH"; '
    club = Club(friend, guest.add_user("gamer"))
    with published(friend, "/srv/mirror/image.tar") as club.image:
        try:
            club.gamer.run("! command -v cc gcc pip uv")
            club.installer_said = club.install()
            club.open()
            club.sell(DEVICE, club.image)
            yield club
        finally:
            club.close()


def doctor(club):
    checks = json.loads(club.gamer.run("gpumarket doctor --json", code=None).stdout)
    return {check["check"]: check for check in checks}


def test_a_python_project_runs_on_a_newcomers_card_and_is_paid_through_a_hub(club):
    assert "not on" in club.installer_said and "PATH" in club.installer_said
    with club.start("kmeans", club.image, "python3 -m kmeans") as run:
        assert [run.stdout.readline() for _ in range(4)] == [
            "app 1 0000 False\n",
            *(f"step {n}\n" for n in range(3)),
        ]
        club.friend.run(f"gpumarket exec {club.last_job()['id']} -- touch seen")
    assert run.returncode == 0
    assert club.json(club.friend, "cat results/centres.json") == [[0, 0], [5, 5], [0, 9]]
    club.check_payment()


def test_the_images_own_command_runs_in_its_workdir(club):
    assert club.friend.run(f"gpumarket run --image {club.image}").stdout == "hello from /app\n"


def test_debians_tools_work_as_under_plain_podman(club):
    script = """set -e; apt-get -qq update >/dev/null; apt-get -qq install hello >/dev/null; hello; cd /tmp
        touch a; chown 1234:50 a; tar cf t a; rm a; tar xf t; stat -c %u:%g a; su app -c 'id -un'"""
    options = f"--user 0 --env PATH=/usr/sbin:/usr/bin {club.image}"
    plain = club.gamer.run(f"podman run --rm --network none {options} sh -c {shlex.quote(script)}")
    options = options.replace(club.image, f"--image {club.image}")
    job = club.friend.run(f"gpumarket run {options} -- sh -c {shlex.quote(script)}")
    assert job.stdout == plain.stdout == "Hello, world!\n1234:50\napp\n"


def test_doctor_asks_only_for_lingering_and_its_mend_works(club, guest):
    checks = doctor(club)
    assert [checks[name]["result"] for name in ("podman", "limits", "cdi", "device", "users")] == ["ok"] * 5
    guest.root.run(checks["lingering"]["mend"])
    assert doctor(club)["lingering"]["result"] == "ok"
