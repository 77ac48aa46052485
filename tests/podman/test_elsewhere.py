"""Jobs and their files through a named token, which may name no path or port of its node."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from gpumarket import CannotDo, Market
from tests.support.daemons import wait_for
from tests.support.forked import run_forked
from tests.support.link import Link

SIZE = 6_000_000


@pytest.fixture(scope="module")
def link(pair):
    with closing(Link(pair.buyer)) as link:
        yield link


@pytest.fixture(scope="module")
def tokens(pair):
    return [pair.buyer.json("token", "create", name, "--scope", "buy")["token"] for name in ("ann", "bob")]


@pytest.fixture
def env(link, tokens):
    return {**os.environ, "GPUMARKET_URL": link.url, "GPUMARKET_TOKEN": tokens[0]}


def gpumarket(env, *words, code=0, **how):
    done = run_forked([*map(str, words)], env, **how)
    assert done.returncode == code, done.stderr
    return done


def staged_files(pair):
    found = (pair.buyer.home.path / "staged").rglob("*")
    return [path.name for path in found if path.is_file() and path.name != "ordered"]


def test_files_go_both_ways_over_a_link_that_breaks(pair, link, tokens, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "n").write_bytes(numbers := os.urandom(SIZE))
    order = {"image": pair.rig.image, "command": ["sh", "-c", "cp n /out; echo done"], "key": "k"}
    with Market(link.url, tokens[0]) as market, Market(link.url, tokens[1]) as stranger:
        before, cut = link.carried["up"], link.after("up", SIZE * 0.8)
        job = market.run(**order, inputs=data, outputs=tmp_path / "out")
        assert cut.is_set()
        assert link.carried["up"] - before < 1.7 * SIZE
        assert b"".join(piece.data for piece in market.follow(job)) == b"done\n"
        assert market.job(job).results == "staged"
        with pytest.raises(CannotDo, match="no job"):
            stranger.download(job, "/out/n", tmp_path / "stolen")

        cut = link.after("down", SIZE / 2)
        assert (market.wait(job).results, cut.is_set()) == ("fetched", True)
        assert (tmp_path / "out/n").read_bytes() == numbers
        assert staged_files(pair) == []

        again = market.wait(market.run(**order, inputs=data, outputs=tmp_path / "out"))
        assert (again.id, again.results, market.logs(again)) == (job.id, "fetched", "done\n")


def test_run_takes_inputs_and_brings_results(pair, env, tmp_path):
    (tmp_path / "word").write_text("hello")
    words = pair.order("cat word; mkdir /out/a; cp word /out/a; exit 3", "--in", "word", "--out", "results")
    assert gpumarket(env, *words, code=3, cwd=tmp_path).stdout == "hello"
    assert (tmp_path / "results/a/word").read_text() == "hello"
    assert "cannot be used" in gpumarket(env, *pair.order("true", "--in", tmp_path / "none"), code=2).stderr


def test_exec_cp_and_forward_reach_a_running_job(pair, env, tmp_path):
    words = pair.order("httpd -f -p 127.0.0.1:8080 -h /in", "--detach", "--out", tmp_path / "out")
    job = gpumarket(env, *words).stdout.strip()
    (page := tmp_path / "page").write_bytes(os.urandom(1_000_000))
    gpumarket(env, "cp", page, f"{job}:/in")
    gpumarket(env, "exec", job, "--", "cp", "page", "/out")
    for path in ("/out/../hosts", "/hosts"):
        gpumarket(env, "cp", f"{job}:{path}", tmp_path / "stolen", code=2)

    command = [sys.executable, "-m", "gpumarket", "forward", job, "0:8080", "--json"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as forward:
        try:
            url = f"http://127.0.0.1:{json.loads(forward.stdout.readline())['local_port']}/page"
            with (
                ThreadPoolExecutor(3) as pool,
                httpx.Client(trust_env=False, verify=False, timeout=60) as web,
            ):
                assert set(pool.map(lambda _: web.get(url).content, range(3))) == {page.read_bytes()}
        finally:
            gpumarket(env, "stop", job)
    assert forward.returncode == 0

    assert pair.finished({"id": job})["results"] == "staged"
    gpumarket(env, "cp", f"{job}:/out", tmp_path / "out")
    assert (tmp_path / "out/page").read_bytes() == page.read_bytes()


def test_the_example_runs_a_batch_and_tries_again(pair, env, tmp_path):
    for name, text in (("good", "6"), ("bad", "")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "n").write_text(text)
    wait_for(lambda: pair.buyer.client.search({"count": 2}))
    example = [sys.executable, Path(__file__).parents[2] / "examples/batch.py", pair.rig.image]
    words = ["expr $(cat n) \\* 7 > /out/answer", "good", "bad"]
    done = subprocess.run([*example, *words], env=env, cwd=tmp_path, capture_output=True, text=True)
    tries = sorted(line.partition(", for")[0] for line in done.stdout.splitlines())
    assert tries == [*(f"bad, try {n}: failed" for n in (1, 2, 3)), "good, try 1: completed"], done.stderr
    assert (done.returncode, (tmp_path / "good.out/answer").read_text()) == (1, "42\n")
