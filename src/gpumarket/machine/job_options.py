"""The options of podman that come from a job and its image, so that it runs as under `docker run`."""

import json
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from gpumarket.jobs.folder import Folder, read_parts
from gpumarket.lease.jobs import tasks
from gpumarket.lease.jobs.engines import engine_variables, trains_alone
from gpumarket.lease.jobs.group import SUBNET
from gpumarket.lease.jobs.job import FOLDERS, INPUTS, Cause, JobSpec
from gpumarket.lease.jobs.mounts import mount_name
from gpumarket.machine.confinement import Isolation
from gpumarket.machine.loopback import PROXY_PORT
from gpumarket.machine.podman import podman
from gpumarket.machine.task_script import lay_out_tasks, task_script
from gpumarket.records.errors import BadInput, CannotDo, quoted

# Of an image that a set-up made: its base's entrypoint and command. podman 5 cannot commit an empty one of either.
BASE_LABEL = "gpumarket.base"

_MAX_VOLUMES = _MAX_DEPTH = 16
_MAX_SCRIPT_BYTES = 2**15
# podman before 4.6 hands an image's annotations to the runtime, which obeys these.
_FOR_THE_RUNTIME = ("run.oci.", "org.systemd.", "module.wasm.", "cdi.k8s.io/")
_ROOT = ("", "0", "root")


class ImageConfig(NamedTuple):
    id: str
    user: str = ""
    workdir: str = ""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    variables: frozenset[str] = frozenset()
    volumes: tuple[str, ...] = ()
    is_set_up: bool = False

    @classmethod
    async def of(cls, image_id: str) -> Self:
        (found,) = json.loads(await podman("image", "inspect", "--", image_id))
        for name in found.get("Annotations") or ():
            if name.startswith(_FOR_THE_RUNTIME):
                raise CannotDo(
                    Cause.IMAGE, f"the image's annotation {quoted(name)} would change how it is confined."
                )
        config, is_set_up = found["Config"] or {}, False
        with suppress(LookupError, TypeError, ValueError, RecursionError):  # Any image may have such a label.
            entrypoint, command = json.loads(bytes.fromhex(config["Labels"][BASE_LABEL]))
            config |= {"Entrypoint": [*map(str, entrypoint)], "Cmd": [*map(str, command)]}
            is_set_up = True
        return cls(
            image_id,
            config.get("User") or "",
            config.get("WorkingDir") or "",
            tuple(config.get("Entrypoint") or ()),
            tuple(config.get("Cmd") or ()),
            frozenset(each.partition("=")[0] for each in config.get("Env") or ()),
            tuple(config.get("Volumes") or ())[:_MAX_VOLUMES],
            is_set_up,
        )


class Launch(NamedTuple):
    options: list[str]  # They end with the image and its command.
    program: str
    as_root: bool
    has_init: bool
    folders: tuple[str, ...] = ()  # Docker makes these if the image lacks them, and podman does not.


def lay_out(folder: Path, spec: JobSpec, processors: Collection[int]) -> None:
    """Makes what `launch_of` mounts."""
    for name in (*FOLDERS, *map(mount_name, range(len(spec.mounts)))):
        (folder / name).mkdir(exist_ok=True)
        with suppress(PermissionError):  # An earlier try has set it, and then given it to the job's user.
            (folder / name).chmod(0o777)  # An entrypoint may begin as root, and go on as another user.
    if spec.tasks:
        lay_out_tasks(folder)
    ranks = (f"{address} {name}\n" for name, address in (spec.group.names if spec.group else {}).items())
    hosts = "127.0.0.1 localhost job\n::1 localhost\n" + "".join(ranks)
    # The C library counts the processors in `online`, for Python's os.cpu_count() among others.
    for name, text in (("hosts", hosts), ("online", ",".join(map(str, sorted(processors))) + "\n")):
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)


def launch_of(
    folder: Path, image: ImageConfig, spec: JobSpec, isolation: Isolation, vcpu: int, cards: int = 1
) -> Launch:
    """Each of the buyer's values is joined to its option, and the command comes after the options' end."""
    if {":", ","} & set(str(folder)):
        raise CannotDo(Cause.SANDBOX, "podman cannot mount from a home whose path has a colon or a comma.")
    if not isolation.any_user and (spec.user or "0").partition(":")[0] not in _ROOT:
        raise CannotDo(Cause.SANDBOX, "the seller's machine can run a job only as root.")
    variables = _variables(folder, image, spec, vcpu, cards)
    if spec.setup:  # A container's own variables would stay in the image that is made of it.
        exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        spec, variables = replace(spec, entrypoint="sh", command=("-c", exports + spec.setup)), {}
    variables["NVIDIA_VISIBLE_DEVICES"] = "void"  # For a runtime that reads it: only CDI hands over cards.
    user = (spec.user or image.user) if isolation.any_user else "0:0"
    entrypoint, is_replaced = image.entrypoint, spec.entrypoint is not None
    if is_replaced:
        entrypoint = (spec.entrypoint,) if spec.entrypoint else ()
    program = (*entrypoint, *spec.command, *image.command, "")[0]
    # A command starts in /in if its image has neither a WORKDIR nor an entrypoint.
    workdir = spec.workdir or ("" if image.workdir.strip("/") or entrypoint or not spec.command else INPUTS)
    command = spec.command
    arguments = command or (() if is_replaced else image.command)  # Docker drops CMD with the entrypoint.
    runs_tasks = spec.tasks and not spec.setup
    if runs_tasks:
        if not (entrypoint or arguments):
            raise CannotDo(Cause.COMMAND, "neither the batch nor its image has a command.")
        script = task_script(command if entrypoint else arguments)
        program, entrypoint, command, is_replaced = "sh", ("sh",), ("-c", script, "sh", *entrypoint), True
    elif image.is_set_up:
        if not (entrypoint or arguments):
            raise CannotDo(Cause.COMMAND, "neither the job nor its image has a command.")
        entrypoint, command, is_replaced = (*entrypoint, *arguments), (), True
    options = [
        f"--hostname={f'rank{spec.group.rank}' if spec.group and spec.group.has_network else 'job'}",
        *(f"--volume={folder / name}:/{name}:rw,nosuid,nodev,Z,U" for name in FOLDERS),
        *(
            f"--volume={folder / mount_name(at)}:{path}:{'rw' if is_writable else 'ro'},nosuid,nodev,Z,U"
            for at, (path, is_writable) in enumerate(spec.mounts)
        ),
        *([f"--volume={folder / tasks.FOLDER}:{tasks.PATH}:rw,nosuid,nodev,Z,U"] if runs_tasks else []),
        f"--volume={folder / 'hosts'}:/etc/hosts:ro,Z",
        f"--volume={folder / 'online'}:/sys/devices/system/cpu/online:ro,Z",
        *(f"--env={name}={value}" for name, value in variables.items()),
        *([f"--user={user}"] if spec.user or not isolation.any_user else []),
        *([f"--workdir={workdir}"] if workdir else []),
        *([f"--entrypoint={json.dumps(entrypoint) if entrypoint else ''}"] if is_replaced else []),
        *("--", image.id, *command),
    ]
    return Launch(
        options,
        program,
        as_root=user.partition(":")[0] in _ROOT,
        has_init=isolation.has_init and program != "/init",  # s6 runs only as the first process.
        folders=tuple(path for path in (workdir, *image.volumes) if _is_in_the_image(path, spec)),
    )


def _variables(folder: Path, image: ImageConfig, spec: JobSpec, vcpu: int, cards: int) -> dict[str, str]:
    # PyTorch and the BLAS libraries size their pools by the host's cores unless they are told.
    usual = {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": str(vcpu)}
    group = spec.group if spec.group and spec.group.has_network else None
    if group:
        read_script = partial(_read_script, Folder(folder, ("in",)), spec.workdir)
        is_alone = trains_alone((spec.entrypoint or "", *spec.command), read_script)
        usual |= engine_variables(group, cards, dict(spec.env), is_alone=is_alone)
    env = {name: value for name, value in usual.items() if name not in image.variables}
    if spec.egress:
        # Few programs understand a subnet there, so each rank is named too.
        direct = ["localhost", "127.0.0.1", *([*group.names, *group.names.values(), SUBNET] if group else [])]
        proxy = {"http_proxy": f"http://127.0.0.1:{PROXY_PORT}", "no_proxy": ",".join(direct)}
        proxy["https_proxy"] = proxy["http_proxy"]
        env |= proxy | {name.upper(): value for name, value in proxy.items()}
    env |= dict(spec.env) | (spec.group.env if spec.group else {})
    return {name: value for name, value in env.items() if name not in spec.secrets}


def _read_script(inputs: Folder, workdir: str, path: str) -> str:
    """The start of the file that the job would find at this path, if that is a plain one in /in."""
    with (
        suppress(OSError, ValueError, BadInput),
        inputs.open(read_parts(str(PurePosixPath(workdir, path).relative_to(INPUTS)))) as file,
    ):
        return file.read(_MAX_SCRIPT_BYTES).decode(errors="replace")
    return ""


def _is_in_the_image(path: str, spec: JobSpec) -> bool:
    if any(PurePosixPath(path).is_relative_to(mount.path) for mount in spec.mounts):
        return False
    parts = PurePosixPath(path).parts
    return path.startswith("/") and 1 < len(parts) <= _MAX_DEPTH and parts[1] not in FOLDERS
