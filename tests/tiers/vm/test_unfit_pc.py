"""Each thing that a seller's machine may lack: `doctor`'s check names it, and its own mend cures it."""

import json
import re
import shlex

import pytest

CARD = "/dev/stand-ins-unfit/gpu0"
# As NVIDIA's hooks do, from inside the container's user namespace.
READS_ITS_BUNDLE = """cat "$(sed 's/.*"bundle": *"\\([^"]*\\)".*/\\1/')/config.json" >/dev/null"""
EXAMINE = """
import json, sys, trio
from gpumarket.machine.checkup import examine_sandbox
found = trio.run(examine_sandbox, sys.argv[1:])
print(json.dumps({each.check: each for each in found if each.mend and each.check != "lingering"}))
"""


@pytest.fixture(scope="module")
def newcomer(guest, tester):
    """Makes users, who share the tester's gpumarket."""
    words = ["sh", "-c", f"tr -d '\\n' | {{ {READS_ITS_BUNDLE}; }}"]
    hook = {"hookName": "createContainer", "path": "/bin/sh", "args": words, "env": ["PATH=/usr/bin"]}
    plain = {"deviceNodes": [{"path": CARD}]}
    devices = [
        {"name": "plain", "containerEdits": plain},
        {"name": "hooked", "containerEdits": {**plain, "hooks": [hook]}},
    ]
    spec = {"cdiVersion": "0.5.0", "kind": "gpumarket.test/unfit", "devices": devices}
    guest.root.run(
        f"""mkdir -p /etc/cdi $(dirname {CARD}); mknod -m 660 {CARD} c 1 5; chgrp video {CARD}
        echo {shlex.quote(json.dumps(spec))} >/etc/cdi/unfit.json; cp -a ~tester/gpumarket /opt"""
    )
    return guest.add_user


def faults(user, device="plain"):
    python = "PYTHONPATH=/opt/gpumarket/src:/srv/mirror/site python3"
    return json.loads(user.run(f"{python} -c {shlex.quote(EXAMINE)} gpumarket.test/unfit={device}").stdout)


def restart(guest, name):
    """All that a restart of the PC does for one user."""
    guest.log_out(name)
    guest.root.run(
        f"systemctl daemon-reload; loginctl terminate-user {name} || true; systemctl stop user@$(id -u {name})"
    )


def first_command(mend):
    return re.split(r"\. Then ", mend)[0]


def test_no_subuid_range(guest, newcomer):
    user = newcomer("noids")
    guest.root.run("sed -i /^noids:/d /etc/subuid /etc/subgid")
    _, result, found, mend = faults(user)["users"]
    assert (result, "no subuid range for noids" in found) == ("failed", True)
    as_root, as_user = mend.split(" && ")
    guest.root.run(as_root)
    user.run(as_user)
    assert faults(user) == {}


def test_not_in_the_cards_group(guest, newcomer):
    user = newcomer("nogroup1", groups="")
    _, result, _, mend = faults(user)["device"]
    assert (result, first_command(mend)) == ("failed", "sudo usermod -aG video nogroup1")
    guest.root.run(first_command(mend))
    restart(guest, "nogroup1")
    assert faults(user) == {}


def test_cpu_is_not_delegated_as_on_ubuntu_22_04(guest, newcomer):
    user, folder = newcomer("nocpu"), "/etc/systemd/system/user@.service.d"
    guest.root.run(
        f"mkdir -p {folder}; printf '[Service]\\nDelegate=\\nDelegate=memory pids\\n' >{folder}/00-old.conf"
    )
    restart(guest, "nocpu")
    try:
        _, result, found, mend = faults(user)["limits"]
        assert (result, "does not delegate cpu " in found) == ("failed", True)
        guest.root.run(first_command(mend))
        restart(guest, "nocpu")
        assert faults(user) == {}
    finally:
        guest.root.run(f"rm -r {folder}; systemctl daemon-reload")


def test_a_hook_that_cannot_reach_into_a_closed_home(newcomer):
    user = newcomer("closed")
    _, result, found, mend = faults(user, "hooked")["users"]
    assert (result, "no capabilities" in found, "error executing hook" in found) == ("warning", True, True)
    user.run(mend.rpartition(": ")[2])
    assert faults(user, "hooked") == {}
