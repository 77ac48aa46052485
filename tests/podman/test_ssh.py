"""OpenSSH's own programs and rsync against an image that has no SSH server, and a dev box."""

import os
import pty
import re
import shutil
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.daemons import wait_for
from tests.support.forked import SLOWNESS


@pytest.fixture(scope="module")
def box(pair, tmp_path_factory):
    """Runs a program with the job's block as its configuration. HOST stands for the block's name."""
    if not all(map(shutil.which, ("ssh", "scp", "sftp", "rsync"))):
        pytest.skip("it needs openssh-client and rsync")
    folder, rsync = tmp_path_factory.mktemp("ssh"), shutil.which("rsync")
    (folder / "tools").mkdir()
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", rsync], text=True))
    subprocess.run(["cp", "--parents", "--dereference", rsync, *libraries, folder / "tools"], check=True)
    script = "cp -r /tools/* /; mkdir /www; echo page >/www/index.html; httpd -p 8000 -h /www; touch /ready; sleep 600"
    job = pair.detach(script, "--data", f"{folder / 'tools'}:/tools")
    pair.buyer.run("exec", job["id"], "--", "sh", "-c", "until [ -e /ready ]; do sleep 0.1; done")
    block = pair.buyer.json("ssh-config", job["id"][:6])
    (folder / "config").write_text(block["config"])

    def command(program, *words):
        config = ("-e", f"ssh -F {folder / 'config'}") if program == "rsync" else ("-F", folder / "config")
        return [program, *config, *(str(word).replace("HOST", block["host"]) for word in words)]

    def run(*words, code=0, stdin=b""):
        done = subprocess.run(command(*words), input=stdin, capture_output=True, timeout=280)
        assert done.returncode == code, done.stderr
        return done

    run.job, run.command = job, command
    yield run
    pair.buyer.run("stop", job["id"])


@pytest.fixture
def files(tmp_path):
    (top := tmp_path / "files/a folder").mkdir(parents=True)
    for name, size in (("it's", 5_000_000), ("-n", 0), ("$(reboot) `x` \\", 3), ("two\nlines", 1)):
        (top / name).write_bytes(os.urandom(size))
    (top / "-n").chmod(0o755)
    return top.parent


def contents(top):
    return {path.name: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in top.rglob("*")}


def test_ssh_carries_a_command_its_input_its_two_outputs_and_its_code(pair, box):
    done = box("ssh", "HOST", "wc -c; echo $PWD >&2; exit 3", stdin=bytes(3_000_000), code=3)
    assert (done.stdout, done.stderr) == (b"3000000\n", b"/in\n")
    assert b"/dev/pts/" in box("ssh", "-tt", "HOST", "tty").stdout
    own = subprocess.run(
        pair.buyer.command("ssh", box.job["id"], "--", "hostname"),
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert own.stdout == b"job\n"


@pytest.mark.parametrize("program", [("scp", "-rp"), ("rsync", "-a")], ids=["scp", "rsync"])
def test_files_go_there_and_come_back_the_same(box, files, tmp_path, program):
    slash = "/" * (program[0] == "rsync")
    box(*program, f"{files}{slash}", f"HOST:/tmp/{program[0]}")
    box(*program, f"HOST:/tmp/{program[0]}{slash}", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(files)


def test_sftp_works_on_the_jobs_files_and_not_on_this_machines(box, files):
    lines = f"""mkdir /tmp/s\ncd /tmp/s\nput "{files}/a folder/it's" one\nrename one two\nln -s two link\nchmod 600 two
        ls -l\n-get {__file__} /dev/null\n-put {__file__} /tools/x\nrm two\nrm link\nrmdir /tmp/s\n"""
    done = box("sftp", "-b", "-", "HOST", stdin=lines.encode())
    assert re.search(rb"lrwxrwxrwx .* link\n-rw------- .* 5000000 .* two\n", done.stdout)
    assert b"not found" in done.stderr and b"/tools/x" in done.stderr


def test_a_port_is_forwarded_and_the_server_listens_nowhere(box, tmp_path_factory):
    place = tmp_path_factory.mktemp("port") / "s"
    with subprocess.Popen(box.command("ssh", "-N", "-L", f"{place}:localhost:8000", "HOST")) as tunnel:
        try:
            wait_for(place.exists)
            with httpx.Client(transport=httpx.HTTPTransport(uds=str(place)), timeout=120) as http:
                assert [http.get("http://job/").text for _ in range(2)] == ["page\n"] * 2
            (server,) = psutil.Process(tunnel.pid).children()
            assert all(each.status != psutil.CONN_LISTEN for each in server.net_connections())
        finally:
            tunnel.terminate()
    box("ssh", "-W", "elsewhere.invalid:80", "HOST", code=255)


def test_a_dev_box_gives_a_shell_in_its_volume_and_jupyters_url(pair, tmp_path):
    serve = "mkdir /www; echo $JUPYTER_TOKEN >/www/index.html; httpd -p 8888 -h /www"
    jupyter = f"printf '#!/bin/sh\\n{serve}' >/bin/jupyter-lab"
    order = ("dev", "--image", pair.rig.image, "--setup", f"{jupyter}; chmod +x /bin/jupyter-lab")
    job = pair.buyer.json(*order, "--idle", f"{5 * SLOWNESS}m")
    assert job["jupyter_url"]
    terminal, inside = pty.openpty()
    with subprocess.Popen(pair.buyer.command("dev"), stdin=inside, stdout=inside, stderr=inside) as second:
        os.close(inside)
        said = b""
        while not re.search(rb"(/work|~) # ", said):  # podman 5 makes it the home of a user that has none.
            said += os.read(terminal, 4096)
        url, token = re.search(r"(http://127.0.0.1:\d+/\?token=(\w+))", said.decode()).groups()
        assert (
            token in job["jupyter_url"] and httpx.get(url, trust_env=False, timeout=120).text == f"{token}\n"
        )
        os.write(terminal, b"echo draft >notes; exit\n")
        with suppress(OSError):
            while data := os.read(terminal, 4096):
                said += data
    os.close(terminal)
    assert second.returncode == 0 and f"gpumarket stop {job['id'][:8]}".encode() in said
    pair.buyer.run("stop", job["id"])
    pair.buyer.run("volumes", "cp", "dev:notes", tmp_path)
    assert (tmp_path / "notes").read_text() == "draft\n"
    pair.seller.run("cache", "clear")


def test_a_box_that_computes_goes_on_and_ends_by_itself_afterwards(pair):
    script = f"timeout {8 * SLOWNESS} sh -c 'while :; do :; done'; echo done; sleep 600"
    job = pair.finished(pair.detach(script, "--idle", f"{6 * SLOWNESS}s"))
    assert (job["state"], job["reason"], pair.output(job)) == ("cancelled", "idle", "done\n")
