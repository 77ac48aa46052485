"""The variables that a rank is given."""

import os
from pathlib import Path

import pytest

from gpumarket.lease.jobs.group import Group, Member
from gpumarket.lease.jobs.job import JobSpec
from gpumarket.machine.confinement import Isolation
from gpumarket.machine.job_options import ImageConfig, launch_of
from gpumarket.market.offers.images import Image

GROUP = Group(1, (Member("", "", 1, ()),) * 2, (), has_network=True)


def variables(command="torchrun train.py", group=GROUP, in_image=(), folder=Path("/job"), **more):
    spec = JobSpec(Image.parse("torch"), tuple(command.split()), group=group, **more)
    launch = launch_of(folder, ImageConfig("id", variables=frozenset(in_image)), spec, Isolation(), 1, 4)
    return dict(each.split("=", 2)[1:] for each in launch.options if each.startswith("--env="))


def test_a_bare_torchrun_is_told_its_place_and_starts_a_process_for_each_card():
    found = variables()
    assert [found[f"PET_{name}"] for name in ("NNODES", "NODE_RANK", "NPROC_PER_NODE")] == ["2", "1", "4"]
    assert found["MASTER_ADDR"] == found["PET_MASTER_ADDR"] == "rank0"
    assert found["GLOO_SOCKET_IFNAME"] == found["NCCL_SOCKET_IFNAME"] == "group0"


def test_the_buyers_and_the_images_variables_win():
    found = variables(env=(("MASTER_PORT", "1234"), ("PET_NNODES", "1:2")), in_image=["NCCL_SOCKET_IFNAME"])
    assert (found["MASTER_PORT"], found["PET_MASTER_PORT"], found["PET_NNODES"]) == ("1234", "1234", "1:2")
    assert "NCCL_SOCKET_IFNAME" not in found


def test_ranks_that_train_alone_are_not_told_to_wait_for_each_other():
    for found in (
        variables("torchrun --standalone train.py"),
        variables(group=GROUP._replace(has_network=False)),
    ):
        assert found["GPUMARKET_RANK"] == "1" and not [name for name in found if name.startswith("PET_")]


@pytest.mark.parametrize(
    ("command", "script", "is_alone"),
    [
        ("bash run.sh", "torchrun \\\n  --standalone train.py", True),
        ("sh -c ./run.sh", "ARGS=--standalone\npython -m torch.distributed.run $ARGS train.py", True),
        ("/in/outer.sh", "# torchrun train.py\ntorchrun --nnodes=1 --nproc-per-node=2 train.py", True),
        ("torchrun --nnodes 1 train.py", "", True),
        ("bash run.sh", "torchrun train.py  # Not --standalone.", False),
        ("bash run.sh", "torchrun --nnodes=1:4 train.py", False),
        ("bash run.sh", "torchrun --nnodes=16 train.py", False),
        ("bash run.sh", "if [ $1 ]; then torchrun --standalone train.py; else torchrun train.py; fi", False),
        ("torchrun run.sh", '"""Usage: torchrun --standalone train.py"""', False),
        ("bash link.sh ../in/run.sh /run.sh . pipe", "torchrun --standalone train.py", False),
    ],
)
def test_the_scripts_among_the_inputs_may_say_that_a_rank_trains_alone(tmp_path, command, script, is_alone):
    (inputs := tmp_path / "in").mkdir()
    (inputs / "run.sh").write_text(script)
    (inputs / "outer.sh").write_text("exec sh run.sh")
    (inputs / "link.sh").symlink_to(inputs / "run.sh")
    os.mkfifo(inputs / "pipe")
    assert ("PET_NNODES" not in variables(command, folder=tmp_path)) == is_alone


def test_no_rank_is_reached_through_the_proxy():
    found = variables(egress=True)
    assert {"rank0", "rank1", "10.77.0.1", "10.77.0.2"} <= {*found["no_proxy"].split(",")}
    assert found["NO_PROXY"] == found["no_proxy"]
