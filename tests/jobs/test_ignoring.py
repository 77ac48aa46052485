"""What is left out of a buyer's folder, and what it is warned of."""

import os
import shlex
import shutil
import subprocess
from random import Random

import pytest

from gpumarket.jobs.ignoring import Ignoring
from gpumarket.jobs.preview import preview
from gpumarket.records.errors import BadInput

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="it needs git")


def make(top, files):
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files, "")).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def sent(top, *exclude, gitignore=False):
    walk = Ignoring(top, exclude, gitignore).folder().walk()
    return {"/".join(entry.path) for entry in walk if entry.kind == "file"}


def git(folder, *args):
    env = {"PATH": os.environ["PATH"], "HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    who = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    return subprocess.run(["git", *who, *args], cwd=folder, env=env, capture_output=True, check=True).stdout


def not_ignored(folder):
    return set(git(folder, "ls-files", "-z", "--others", "--exclude-standard").decode().split("\0")) - {""}


@needs_git
def test_gitignore_sends_what_git_would_add(tmp_path):
    git(tmp_path, "init")
    folders = ("", "a/", "b/", "a/a/", "a/b/", "a/b/a/", "a/d.c/", "b/line\nbreak/")
    make(tmp_path, [folder + name for folder in folders for name in ("x.c", "y.py", "c", " s", "t ", "#h")])
    steps = ["a", "b", "c", "*", "**", "*.c", "*.py"] * 4
    steps += ["x.?", "[ab]", "[!a]", " s", "t\\ ", "t ", "\\#h", "x\\"]
    random, outcomes = Random(1), set()

    def line():
        body = "/".join(random.choices(steps, k=random.choice([1, 1, 1, 2, 2, 3])))
        return random.choice(["", "", "", "/", "!", "!/"]) + body + random.choice(["\n", "\r\n", "/\n"])

    for _ in range(100):
        lines = {".gitignore": 4, "a/.gitignore": 2, ".git/info/exclude": 1}
        make(tmp_path, rules := {name: "".join(line() for _ in range(n)) for name, n in lines.items()})
        found = sent(tmp_path, gitignore=True)
        assert found == not_ignored(tmp_path), rules
        outcomes.add(frozenset(found))
    assert len(outcomes) > 30


@needs_git
def test_rules_from_further_up_hold_unless_they_ignore_the_folder_itself(tmp_path):
    git(tmp_path, "init")
    make(tmp_path, {".gitignore": "*.log\n/src/app/big\ndata/\n", ".git/info/exclude": "mine\n"})
    make(
        tmp_path,
        [f"{top}/{name}" for top in ("src/app", "data/set") for name in ("a.log", "big", "mine", "z")],
    )
    assert sent(tmp_path / "src/app", gitignore=True) == not_ignored(tmp_path / "src/app") == {"z"}
    assert sent(tmp_path / "data/set", gitignore=True) == {"a.log", "big", "mine", "z"}


@needs_git
def test_a_worktree_within_a_repository_has_its_own_rules_and_the_shared_excludes(tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "commit", "--allow-empty", "-m", "first")
    git(tmp_path, "worktree", "add", "inner")
    make(
        tmp_path,
        {".gitignore": "*.log\n", ".git/info/exclude": "mine\n", "inner/a.log": "", "inner/mine": ""},
    )
    assert not_ignored(tmp_path / "inner") == {"a.log"}
    assert sent(tmp_path, gitignore=True) == {".gitignore", "inner/a.log"}


def test_exclude_comes_before_our_file_and_that_before_gits(tmp_path):
    make(tmp_path, ["a.csv", "b.csv", "c.bin", "sub/b.csv", "sub/d.bin", ".git/HEAD"])
    rules = {
        ".gitignore": "*.csv\n",
        ".gpumarketignore": "!b.csv\n*.bin\n",
        "sub/.gpumarketignore": "!d.bin\n",
    }
    make(tmp_path, rules)
    assert sent(tmp_path) - {*rules} == {"a.csv", "b.csv", "sub/b.csv", "sub/d.bin", ".git/HEAD"}
    assert sent(tmp_path, gitignore=True) - {*rules} == {"b.csv", "sub/b.csv", "sub/d.bin"}
    assert sent(tmp_path, "./b.csv", "d.bin", "!c.bin", gitignore=True) - {*rules} == {"c.bin", "sub/b.csv"}


def test_a_folder_that_is_left_out_is_not_read(tmp_path):
    make(tmp_path, {"big/.gpumarketignore": b"\0", "big/x": "", "y": ""})
    assert sent(tmp_path, "big/", "!big/x") == {"y"}


@pytest.mark.parametrize(
    "data",
    [
        "\ufeffdonnées/\r\n*.log\r\n".encode(),
        "données/\r*.log".encode(),
        b"# caf\xe9\n\ndonn\xc3\xa9es/  \n*.log",
    ],
)
def test_our_file_is_read_as_editors_save_it(tmp_path, data):
    make(tmp_path, {".gpumarketignore": data, "données/x": "", "a.log": "", "z": ""})
    assert sent(tmp_path) == {".gpumarketignore", "z"}


@pytest.mark.parametrize(
    ("name", "data", "told"),
    [
        (".gitignore", ".env\n".encode("utf-16"), "as UTF-16 does. Save it as UTF-8"),
        (".gpumarketignore", ".env\n".encode("utf-16"), "as UTF-16 does. Save it as UTF-8"),
        (".gpumarketignore", "a\ndonnées\n".encode("cp1252"), "line 2 is not UTF-8"),
        (".gpumarketignore", "a\n\ndata\\\n", "line 3 is not a pattern"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, name, data, told):
    make(tmp_path, {f"sub/{name}": data, "sub/.env": ""})
    with pytest.raises(BadInput, match=f"sub/{name}: .*{told}"):
        preview(tmp_path, gitignore=True)


@pytest.mark.parametrize("pattern", ["!", "/", "[a", "[z-a]", "a\\", "[[:digit:]]", "a\nb"])
def test_an_exclude_that_can_match_nothing_is_refused(tmp_path, pattern):
    with pytest.raises(BadInput, match="is not a pattern"):
        preview(tmp_path, [pattern])


def test_secrets_and_environments_are_named_with_a_mend_that_works(tmp_path):
    plain = ["train.py", ".env.example", "id_rsa.pub", "tokenizer.json", "env/wrappers.py"]
    make(
        tmp_path,
        [*plain, ".env", ".aws/credentials", "it's [x]/\x1b[2J.pem", "py/lib/a.pem", "py/pyvenv.cfg"],
    )
    make(tmp_path, {"c/conda-meta/history": bytes(2_500_000), "web/node_modules/a": "a", ".git/HEAD": "ref"})
    found = preview(tmp_path, ["data"])
    idle, secrets, environments, mend = warnings = found.warnings(for_shell=True)
    assert '"data" left nothing out' in idle and all(map(str.isprintable, warnings))
    assert secrets.endswith(": .aws, .env, it's [x]/\ufffd[2J.pem.")
    assert environments.endswith(": c (2.5 MB), .git (3 bytes), web/node_modules (1 byte), py (0 bytes).")
    assert found.summary() == "Sending 13 files, 2.5 MB in all."

    patterns = shlex.split(mend.partition("add: ")[2])[1::2]
    assert sent(tmp_path, *patterns) == {*plain}
    assert preview(tmp_path, patterns).warnings(for_shell=True) == []
