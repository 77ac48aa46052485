"""Reads a buyer's request to copy files, trees or tasks, and adds the limits of its job."""

import re

from gpumarket.jobs.folder import read_parts
from gpumarket.lease.jobs.job import CHECKPOINT, FOLDERS, IMAGE
from gpumarket.lease.jobs.mounts import mount_name
from gpumarket.lease.jobs.tasks import MAX_SLOTS
from gpumarket.node.seller_jobs.hosted_job import HostedJob
from gpumarket.ports.machine import FileRequest, TaskRequest, TreeRequest
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.records.fields import Fields


def read_file_request(op: str, fields: Fields, hosted: HostedJob) -> FileRequest:
    if op == "checkpoint":
        return FileRequest(
            op, unless=fields.maybe("unless", fields.text), is_over=hosted.status.state.is_final
        )
    name = read_parts(fields.text("name", 1024))[-1:] if "name" in fields else ()
    return FileRequest(op, _place(fields), name[0] if name else None, disk_mb=hosted.terms.disk_mb)


def read_tree_request(op: str, fields: Fields, hosted: HostedJob) -> TreeRequest:
    spec = hosted.job.spec
    mounts = [mount_name(at) for at, mount in enumerate(spec.mounts) if op == "take" or mount.is_writable]
    names = [CHECKPOINT, *mounts]
    if op == "take":
        names += ["in", IMAGE] if spec.sent_image else ["in"]
    if not re.fullmatch("[0-9a-f]{1,64}", slot := fields.text("slot")):
        fields.refuse("slot", "up to 64 hex digits")
    return TreeRequest(
        op,
        fields.choice("name", names),
        "" if spec.no_cache else hosted.buyer,
        slot,
        hosted.terms.disk_mb * 2**20,
        fields.maybe("unless", fields.text),
        hosted.status.state.is_final,
    )


def read_task_request(fields: Fields, hosted: HostedJob) -> TaskRequest:
    if not hosted.job.spec.tasks or hosted.status.is_setting_up:
        raise CannotDo("not_running", "the job takes no tasks.")
    slots, timeout_ms = fields.integer("slots", 1, MAX_SLOTS), fields.maybe("timeoutMs", fields.integer)
    return TaskRequest("tasks", slots, timeout_ms, hosted.terms.disk_mb * 2**20)


def _place(fields: Fields) -> tuple[str, ...]:
    parts = read_parts((text := fields.text("path", 4096)).lstrip("/"))
    if not parts or parts[0] not in FOLDERS:
        raise BadInput(
            f"{quoted(text)} is not in /in, /out or /checkpoint, which are all that can be copied."
        )
    return parts
