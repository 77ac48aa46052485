"""A user's shell, on this machine or in a guest."""

import shlex
import subprocess

from tests.tiers.debian import REPOSITORY


class Account:
    def __init__(self, prefix, setup=""):
        """`prefix` takes one line of shell as its next word, and runs it in the user's home."""
        self.prefix, self.setup = prefix, setup

    def command(self, script):
        return [*self.prefix, f"bash -ec {shlex.quote(self.setup + script)}"]

    def run(self, script, code=0, stdin=subprocess.DEVNULL):
        done = subprocess.run(
            self.command(script), stdin=stdin, capture_output=True, text=True, timeout=4 * 3600
        )
        assert code in (None, done.returncode), f"{script}\n{done.stdout}\n{done.stderr}"
        return done

    def start(self, script):
        return subprocess.Popen(
            self.command(script), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        )

    def put(self, source, names, target):
        with subprocess.Popen(["tar", "c", "-C", source, "--", *names], stdout=subprocess.PIPE) as tar:
            self.run(f"mkdir -p {target} && tar x -C {target}", stdin=tar.stdout)

    def clone(self):
        """The working tree, as ~/gpumarket."""
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0")
        self.put(REPOSITORY, [name for name in names if name and (REPOSITORY / name).exists()], "gpumarket")
