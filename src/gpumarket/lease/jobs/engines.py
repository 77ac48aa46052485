"""The variables with which PyTorch's launcher and its backends find their way on a group's network."""

import re
from collections.abc import Callable, Mapping, Sequence

from gpumarket.lease.jobs.group import INTERFACE, Group

MASTER_PORT = 29_500

_LAUNCH = re.compile(r"\btorchrun\b|\btorch\.distributed\.(?:run|launch)\b")
_ONE_NODE = re.compile(r"""--standalone\b|--nnodes[= ]["']?1(?::1)?(?![\w:])""")
_COMMENT = re.compile(r"(?:^|\s)#.*")
_PATH = re.compile(r"[\w./+-]+")
_MOST_NESTED, _MOST_PATHS = 3, 64


def engine_variables(group: Group, cards: int, given: Mapping[str, str], *, is_alone: bool) -> dict[str, str]:
    """`given` are the buyer's own variables, which win."""
    usual = {"MASTER_ADDR": "rank0", "MASTER_PORT": str(MASTER_PORT)}
    master = {name: given.get(name, value) for name, value in usual.items()}
    interfaces = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), INTERFACE)
    if is_alone:  # Its torchrun would wait for nodes that never come.
        return master | interfaces
    # torchrun reads the default of each of its options from PET_ and the option's name.
    options = {**master, "NNODES": len(group.members), "NODE_RANK": group.rank, "NPROC_PER_NODE": cards}
    return master | interfaces | {f"PET_{name}": str(value) for name, value in options.items()}


def trains_alone(command: Sequence[str], read_script: Callable[[str], str]) -> bool:
    """Whether each torchrun of the command says that it is the only node.

    If the command has none, the scripts that it names are asked, and then those that they name."""
    text = " ".join(command)
    if "--standalone" in text:
        return True
    for _ in range(_MOST_NESTED):
        if _LAUNCH.search(text):
            break
        paths = [*dict.fromkeys(_PATH.findall(text))][:_MOST_PATHS]
        text = _COMMENT.sub("", "\n".join(map(read_script, paths)))
    return 0 < len(_LAUNCH.findall(text)) <= len(_ONE_NODE.findall(text))


def has_bare_torchrun(command: Sequence[str]) -> bool:
    """One that does not say how many nodes it has, and so spans the whole group."""
    text = " ".join(command)
    return bool(_LAUNCH.search(text)) and "--nnodes" not in text and "--standalone" not in text
