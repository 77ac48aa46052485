"""Habits of ordinary images, and a way to run each under plain podman and as a job."""

import io
import subprocess
import tarfile
from typing import NamedTuple

from gpumarket.machine.podman import podman_command


class Habit(NamedTuple):
    changes: list[str]  # Lines of a Dockerfile.
    options: list[str]  # That `podman run` and `gpumarket run` share.
    command: list[str]
    output: str  # So that the two cannot agree by both failing.
    code: int = 0


def sh(*lines):
    return ["sh", "-ec", "\n".join(lines)]


def add_files(tar):
    """What a Dockerfile's `useradd app` and `COPY . /app` leave."""

    def add(name, text=None, mode=0o755, uid=0):
        entry = tarfile.TarInfo(name)
        entry.mode, entry.uid, entry.gid, entry.size = mode, uid, uid, len(text or "")
        entry.type = tarfile.DIRTYPE if text is None else tarfile.REGTYPE
        tar.addfile(entry, io.BytesIO((text or "").encode()))

    add("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n", 0o644)
    add("etc/group", "root:x:0:\napp:x:1000:\nstaff:x:50:app\n", 0o644)
    add("root", mode=0o700)
    add("tmp", mode=0o1777)
    add("home")
    add("home/app", mode=0o700, uid=1000)
    add("app")
    add("app/main.sh", '#!/bin/sh\necho "main in $PWD: $*"\n')
    add("app/enter.sh", '#!/bin/sh\nchown app /app && exec su app -c "$*"\n')
    add("init", '#!/bin/sh\necho "first is $$"\n')


HABITS = {
    "its CMD in its WORKDIR": Habit(["WORKDIR /app", 'CMD ["./main.sh", "a"]'], [], [], "main in /app: a\n"),
    "a command for its ENTRYPOINT": Habit(
        ['ENTRYPOINT ["app/main.sh"]', 'CMD ["a"]'], [], ["b c"], "main in /: b c\n"
    ),
    "another entrypoint and workdir": Habit(
        ["WORKDIR /app", 'ENTRYPOINT ["false"]', 'CMD ["a"]'],
        ["--entrypoint", "/app/main.sh", "--workdir", "/home"],
        [],
        "main in /home: \n",
    ),
    "no entrypoint, and another user": Habit(
        ['ENTRYPOINT ["false"]', "USER app"], ["--entrypoint", "", "--user", "0"], ["id", "-u"], "0\n"
    ),
    "a USER with a home, and a WORKDIR that is not there": Habit(
        ["USER app", "WORKDIR /not/there"],
        [],
        sh(
            "pwd; id -un; id -gn; touch ~/x /tmp/x /dev/shm/x; ls ~",
            "touch /app/x 2>/dev/null || echo no writing; chown 0 ~/x 2>/dev/null || echo no giving",
        ),
        "/not/there\napp\napp\nx\nno writing\nno giving\n",
    ),
    "a USER that has no name": Habit(
        ["USER 4321:4321"], [], sh("id -u; id -g; touch /tmp/x"), "4321\n4321\n"
    ),
    "an entrypoint that leaves root": Habit(['ENTRYPOINT ["/app/enter.sh"]'], [], ["id", "-un"], "app\n"),
    "an init that must be first": Habit(['ENTRYPOINT ["/init"]'], [], [], "first is 1\n"),
    "root's work": Habit(
        ["VOLUME /var/data", "ENV A=image", "ENV B=image"],
        ["--env", "B=buyer"],
        sh(
            "cd /tmp; echo $A $B $HOME; umask; touch /var/data/x /home/app/x",
            "touch a; chown 1234:50 a; chmod 2600 a; tar cf t a; rm a; tar xf t; stat -c '%u %g %a' a",
            "mkdir -m 0 shut; touch shut/x; ls shut",
            "su app -c 'id -un; exec sleep 99' >who &",
            "until [ -s who ]; do sleep 0.1; done; kill $!; cat who",
            "echo new:x:9:9::/: >>/etc/passwd; id -un new",
            "chroot / echo rooted; cp /bin/busybox echo; ./echo ran; exit 7",
        ),
        "image buyer /root\n0022\n1234 50 2600\nx\napp\nnew\nrooted\nran\n",
        7,
    ),
}


def build(base_tar, name, changes):
    options = [f"--change={change}" for change in ("ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin", *changes)]
    subprocess.run(["podman", "import", "--quiet", *options, base_tar, name], capture_output=True, check=True)


def compare(pair, image, habit):
    limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]  # podman's own may be too high to set.
    plain = subprocess.run(
        [*podman_command(), "run", "--rm", "--network=none", *limits, *habit.options, image, *habit.command],
        capture_output=True,
        text=True,
    )
    assert (plain.stdout, plain.returncode) == (habit.output, habit.code), plain.stderr
    job = pair.buyer.run("run", "--image", image, *habit.options, "--", *habit.command, code=habit.code)
    assert job.stdout == plain.stdout, job.stderr
