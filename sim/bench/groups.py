"""A group's network: iperf3 and round trips between two ranks, and Gloo's all-reduce."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from gpumarket.machine.podman import podman_command
from sim.bench.baselines import BarePeer
from sim.bench.rank_pair import RankPair, set_congestion_control
from sim.bench.shaped_link import End, Shape, shaped_link
from sim.evidence import Json
from sim.stand_ins import python_image

HOME_LINK = Shape(100e6 / 8, 0.03, 0.005)
TORCH_IMAGE = "GPUMARKET_TORCH_IMAGE"

_IPERF = shutil.which("iperf3") or "iperf3"
_AVAILABLE = Path("/proc/sys/net/ipv4/tcp_available_congestion_control")
_ECHO = """import socket
server = socket.create_server(("", 7000)); print(flush=True); line = server.accept()[0]
while data := line.recv(4): line.send(data)"""
_PING = """import socket, statistics, sys, time
line, times = socket.create_connection((sys.argv[1], 7000)), []
for _ in range(int(sys.argv[2])):
    began = time.perf_counter(); line.send(b"ping"); line.recv(4); times.append(time.perf_counter() - began)
print(1000 * statistics.median(times))"""
_ALL_REDUCE = """import datetime, statistics, sys, time, torch, torch.distributed as dist
rank, count, times = int(sys.argv[1]), int(sys.argv[2]) * 10**6 // 4, []
dist.init_process_group("gloo", rank=rank, world_size=2, timeout=datetime.timedelta(minutes=10))
for _ in range(int(sys.argv[3])):
    numbers = torch.full((count,), rank + 1.0); dist.barrier(); began = time.perf_counter()
    dist.all_reduce(numbers); dist.barrier(); times.append(time.perf_counter() - began)
    assert bool((numbers == 3).all())
print(statistics.median(times)); dist.destroy_process_group()"""


def lacks_iperf() -> str | None:
    return None if shutil.which(_IPERF) else "it needs iperf3"


def lacks_torch() -> str | None:
    return None if os.environ.get(TORCH_IMAGE) else f"it needs an image with PyTorch, named in {TORCH_IMAGE}"


def measure_ranks(size_mb: int, round_trips: int, turns: int) -> Json:
    """On loopback, beside a stream between two bare libp2p hosts."""
    with ExitStack() as stack:
        pair = RankPair(stack, stack.enter_context(python_image(programs=[_IPERF])))
        near, far = BarePeer(stack), BarePeer(stack)
        near.do("dial_and_echo", far.address)
        ours, bare = [], []
        for _ in range(turns):
            ours.append(_iperf(pair.inside(0), pair.inside(1), "rank1", "--bytes", f"{size_mb}M"))
            bare.append(size_mb * 2**20 * 8 / 1000 / near.do("zeros", size_mb * 2**20))
        ours_ms = _round_trip_ms(
            [*pair.inside(0), "python"], [*pair.inside(1), "python"], "rank1", round_trips
        )
        bare_ms = median(near.do("echo_again") for _ in range(round_trips))
    trips = {"ms": ours_ms, "baseline_ms": round(bare_ms, 2), "more_ms": round(ours_ms - bare_ms, 2)}
    return {"iperf3": _rates(ours, bare), "round_trip": trips}


def measure_far_ranks(seconds: int, turns: int, controls: Sequence[str] = ("cubic", "bbr")) -> Json:
    """On the shaped link, beside plain TCP. On a link with loss, the congestion control decides the speed of both."""
    found: Json = {}
    for control in _available(controls):
        with ExitStack() as stack:
            pair, link = _far_pair(stack, stack.enter_context(python_image(programs=[_IPERF])), control)
            plain, ours, bare = [["nsenter", f"--net={end.path}"] for end in link], [], []
            for _ in range(turns):
                ours.append(_iperf(pair.inside(0), pair.inside(1), "rank1", "--time", str(seconds)))
                bare.append(_iperf(plain[0], plain[1], link[1].address, "--time", str(seconds)))
            found[f"iperf3_{control}"] = _rates(ours, bare)
            with _flood(pair, seconds):
                ranks = [[*pair.inside(rank), "python"] for rank in range(2)]
                ends = [[*each, sys.executable] for each in plain]
                found[f"round_trip_under_load_{control}"] = {
                    "between_ranks_ms": _round_trip_ms(ranks[0], ranks[1], "rank1", seconds),
                    "beside_them_ms": _round_trip_ms(ends[0], ends[1], link[1].address, seconds),
                }
    return found


def measure_all_reduce(size_mb: int, turns: int, controls: Sequence[str] = ("cubic", "bbr")) -> Json:
    """On the shaped link, beside two containers of the same image that are on that link themselves."""
    image, found = os.environ[TORCH_IMAGE], {}
    for control in _available(controls):
        with ExitStack() as stack:
            pair, link = _far_pair(stack, image, control)
            ours_s = _all_reduce_s([pair.inside(rank) for rank in range(2)], size_mb, turns)
            variables = (f"MASTER_ADDR={link[0].address}", "MASTER_PORT=29500", "GLOO_SOCKET_IFNAME=wan")
            options = [f"--env={each}" for each in (*variables, "OMP_NUM_THREADS=1")]
            options += ["--rm", "--cpus=1", "--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
            options += [f"--add-host=end{n}:{end.address}" for n, end in enumerate(link)]
            plain = [[*podman_command(), "run", f"--network=ns:{end.path}", *options, image] for end in link]
            bare_s = _all_reduce_s(plain, size_mb, turns)
        found[control] = {
            "s": round(ours_s, 1),
            "baseline_s": round(bare_s, 1),
            "ratio": round(ours_s / bare_s, 2),
        }
    return found


def _available(controls: Sequence[str]) -> list[str]:
    return [name for name in controls if name in _AVAILABLE.read_text().split()]


def _far_pair(stack: ExitStack, image: str, control: str) -> tuple[RankPair, tuple[End, End]]:
    for end in (link := shaped_link(stack, HOME_LINK)):
        set_congestion_control(end.path, "11.0.0.0/24", "wan", control)
    (pair := RankPair(stack, image, link)).use_congestion_control(control)
    return pair, link


@contextmanager
def _serving(*command: str) -> Iterator[None]:
    """It is ready once it has printed something, and ends by itself after one client."""
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout and server.stdout.readline()
            yield
            server.communicate(timeout=60)
        finally:
            server.kill()


def _iperf(near: Sequence[str], far: Sequence[str], host: str, *options: str) -> float:
    """The Mbit/s that arrived."""
    with _serving(*far, _IPERF, "--server", "--one-off", "--forceflush"):
        report = json.loads(subprocess.check_output([*near, _IPERF, "--json", "--client", host, *options]))
        assert "error" not in report, report["error"]
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e6


@contextmanager
def _flood(pair: RankPair, seconds: int) -> Iterator[None]:
    client = (_IPERF, "--client", "rank1", "--forceflush", "--time", str(2 + seconds))
    with (
        _serving(*pair.inside(1), _IPERF, "--server", "--one-off", "--forceflush"),
        subprocess.Popen([*pair.inside(0), *client], stdout=subprocess.PIPE, text=True) as sender,
    ):
        # Its first second is over.
        assert sender.stdout and any("bits/sec" in line for line in sender.stdout)
        yield
        sender.communicate()


def _round_trip_ms(near: Sequence[str], far: Sequence[str], host: str, count: int) -> float:
    with _serving(*far, "-c", _ECHO):
        return round(float(subprocess.check_output([*near, "-c", _PING, host, str(count)])), 2)


def _all_reduce_s(places: Sequence[Sequence[str]], size_mb: int, turns: int) -> float:
    first, second = (
        [*place, "python3", "-c", _ALL_REDUCE, *map(str, (rank, size_mb, turns))]
        for rank, place in enumerate(places)
    )
    with subprocess.Popen(second, stdout=subprocess.DEVNULL):
        return float(subprocess.check_output(first).split()[-1])


def _rates(ours: Sequence[float], bare: Sequence[float]) -> dict[str, float]:
    mbps, baseline = median(ours), median(bare)
    return {"mbps": round(mbps, 1), "baseline_mbps": round(baseline, 1), "ratio": round(mbps / baseline, 2)}
