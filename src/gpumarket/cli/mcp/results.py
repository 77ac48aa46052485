"""What the agent is shown. Each field is picked by name, so that no stranger's text gets through unmarked."""

from collections.abc import Mapping
from decimal import Decimal
from itertools import islice
from pathlib import Path

from gpumarket.cli.mcp.untrusted import untrusted, word
from gpumarket.client.values import Batch, Bid, Endpoint, Job, Lease, Match, Price, Proof, Result, Volume
from gpumarket.jobs.preview import Preview
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import Cause
from gpumarket.lease.proof_result import Obstacle
from gpumarket.lease.why import Why
from gpumarket.records.bounds import INTERCONNECTS
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.keys import short_id
from gpumarket.records.units import format_duration, format_instant, read_instant
from gpumarket.schema.fields import Json
from gpumarket.schema.market import MissesJson
from gpumarket.schema.tokens import TokenJson

_ADVICE = {
    "no_match": "Nothing on sale fits. Use search to see why, or bid to wait for a match.",
    "refused": "Every matching seller refused or was silent. Try again soon, or ask for something else.",
    "over_budget": "A budget is spent or set aside. Release what you do not need. Only the user can raise it.",
    "over_quota": "You hold as many cards as the user allows. Release some first.",
    "over_share": "This node holds as many cards as its market allows. Release some first.",
    "insufficient_funds": "The node's wallet is too low. Tell the user.",
    "not_found": "You have nothing with that id. You reach only your own leases, jobs and bids.",
    "job_running": "A job is using the cards. Wait for it, or stop it, and then ask again.",
    "no_node": "The user's node is not running. Ask the user to run `gpumarket up`.",
    "no_answer": "The call may have taken effect. Look at leases, jobs or bids before you repeat it.",
    "unauthorized": "The user has taken your access away. Do not try again.",
    "revoked": "The user has taken your access away. Do not try again.",
    "forbidden": "The user has not allowed this.",
}
_NO_CAPABILITIES = "Its seller gives jobs no capabilities, so chown, su and apt install fail."
# The codes that are shown as they are. Any other is marked as untrusted.
_CODES = {
    *(*_ADVICE, *Reason, *Cause, *Obstacle),
    *("cancelled", "expired", "yielding", "too_many", "ambiguous_id", "idempotency_mismatch"),
    *("input", "no_room", "in_use", "idle", "secrets", "checkpoint", "no_checkpoint", "not_running"),
    *("no_rank", "not_finished", "hub_unreachable", "unreachable", "storage", "internal", "not_followed"),
}


def error_json(error: BadInput | CannotDo) -> Json:
    if isinstance(error, BadInput) and error.code == "bad_input":  # A seller can bring about other codes.
        return {"error": "bad_input", "detail": str(error)}
    # It may quote a seller's refusal, or the names on offers.
    detail = untrusted(str(error), 600)
    return _present(error=word(error.code, _CODES), detail=detail, advice=_ADVICE.get(error.code))


def match_json(match: Match) -> Json:
    found, offer = match.json, match.json["offer"]
    reliability = found["standing"]["reliability"]
    return _present(
        gpu=untrusted(match.gpu, 80),
        **_picked(found, "count", "usd_per_hour", "usd_per_gpu_hour", "free", "vram_mb", "vcpu", "ram_mb"),
        more_offers=found.get("more_offers") or None,
        interconnect=word(found["interconnect"], INTERCONNECTS),
        seller=short_id(match.seller),
        **_evidence_json(match),
        reliability=None if reliability is None else float(reliability),
        interruptions_per_hour=float(record["interruptions_per_hour"])
        if (record := found.get("track_record"))
        else None,
        **_picked(found, "pays", "closes_at", "job_disk_mb", "capabilities"),
        name=_text(offer.get("name") != match.gpu and offer.get("name"), 80),
        labels=_labels(offer.get("labels")),
    )


def misses_json(misses: MissesJson) -> Json:
    return {
        "on_sale": misses["considered"],
        "removed_by": {each["rule"]: each["count"] for each in misses["removed"]},
        "hints": [untrusted(hint) for hint in (*misses["suggestions"], *misses["nearest"])[:6]],
    }


def price_json(price: Price) -> Json:
    figures = ("sellers", "offers", "cards", "low_usd", "median_usd", "high_usd")
    return _present(card=untrusted(price.card, 80), **_picked(price.json, *figures))


def lease_json(lease: Lease) -> Json:
    found, term_ms = lease.json, lease.json["record"].get("termMs")
    is_running = lease.state == "running"
    return _present(
        **_picked(found, "id", "state"),
        reason=word(lease.reason, _CODES),
        why=word(found["why"], list(Why)),
        gpu=untrusted(lease.gpu, 80),
        **_picked(found, "count", "usd_per_hour", "paid_usd", "started_at", "runs_jobs"),
        billed=format_duration(lease.billed_ms),
        ends_by=format_instant(read_instant(found["started_at"]) + term_ms)
        if is_running and term_ms
        else None,
        seller=short_id(lease.seller),
        **_evidence_json(lease),
    )


def proof_json(proof: Proof) -> Json:
    return _present(
        **_picked(proof.json, "outcome", "at", "count", "cause", "vram_mb", "known_model"),
        gflops=proof.gflops,
        gpu=untrusted(proof.gpu, 80),
        detail=_text(proof.detail, 400),
    )


def _evidence_json(shown: Match | Lease) -> Json:
    proof = shown.proof and proof_json(shown.proof)
    return {"evidence": shown.evidence, "proof": proof, "can_prove": shown.json.get("can_prove") or None}


def job_json(job: Job) -> Json:
    return _present(
        **_picked(job.json, "id", "state", "finished", "exit_code", "image", "lease", "rank", "paid_usd"),
        warning=_NO_CAPABILITIES if job.json.get("capabilities") is False else None,
        reason=word(job.reason, _CODES),
        detail=_text(job.detail, 400),
        trouble=_text(job.json["trouble"], 400),
        billed=format_duration(job.billed_ms),
        results=job.results,
        waiting=_text(job.json.get("waiting"), 400),
        has_checkpoint=bool(job.json["checkpoint"]) or None,
        **_picked(job.json, "sent_bytes", *["times_ms"] * job.finished),
    )


def result_json(result: Result, chars: int) -> Json:
    """The end of each channel."""
    texts = {
        "stdout": result.stdout.decode(errors="replace"),
        "stderr": result.stderr.decode(errors="replace"),
    }
    return _present(
        exit_code=result.exit_code,
        warning="Its time was up, and it goes on in the job." if result.exit_code is None else None,
        **{name: untrusted(text[-chars:], chars, keep_lines=True) for name, text in texts.items() if text},
        is_cut=any(len(text) > chars for text in texts.values()) or None,
    )


def volume_json(volume: Volume) -> Json:
    return _present(**_picked(volume.json, "name", "bytes", "changed_at", "writer"))


def bid_json(bid: Bid) -> Json:
    return _present(
        **_picked(bid.json, "id", "state", "finished", "paid_usd", "expires_at"),
        reason=word(bid.reason, _CODES),
        detail=_text(bid.detail, 400),
        **_picked(bid.json["order"], "gpu", "count", "nodes", "max_price", "keep"),
        leases=list(bid.current),
        jobs=list(bid.jobs) or None,
        placement=_placement_json(placement) if (placement := bid.json.get("placement")) else None,
    )


def _placement_json(placement: Json) -> Json:
    """Without each link, of which a large group has hundreds."""
    return _present(
        **_picked(placement, "network", "latency_ms", "bandwidth_bps"),
        relayed_links=sum(link["relayed"] for link in placement["links"]),
        warnings=[warning["detail"] for warning in placement["warnings"]] or None,
        one_machine=placement["one_machine"] and _picked(placement["one_machine"], "count", "usd_per_hour"),
    )


def endpoint_json(endpoint: Endpoint) -> Json:
    figures = (
        "ready",
        "wanted",
        "in_flight",
        "queued",
        "requests",
        "errors",
        "latency_p50_ms",
        "latency_p99_ms",
    )
    return _present(
        **_picked(endpoint.json, "name", "state", "url", "api_key", *figures, "usd_per_hour"),
        **_pool_json(endpoint),
        rollback=_text(endpoint.rollback, 400),
        jobs=[each["job"] for each in endpoint.json["workers"]] or None,
    )


def batch_json(batch: Batch, *, is_brief: bool = False) -> Json:
    failures = [
        {
            "task": each["task"],
            "detail": untrusted(each["detail"], 400),
            "output": untrusted(each["output"][-500:], 500, keep_lines=True),
        }
        for each in batch.json["failures"][: 0 if is_brief else 3]
    ]
    return _present(
        **_picked(batch.json, "id", "state", "finished", "total", "done", "failed", "expected_usd"),
        **_pool_json(batch),
        left=batch.left_ms and format_duration(batch.left_ms),
        failures=failures or None,
    )


def _pool_json(pool: Endpoint | Batch) -> Json:
    output = pool.json["output"] if pool.reason == "crashed" or pool.json.get("rollback") else None
    return {
        "paid_usd": pool.json["paid_usd"],
        "reason": word(
            pool.reason, (*_CODES, "crashed", "unserved", "tasks_failed", "all_failed", "completed")
        ),
        "detail": _text(pool.detail, 400),
        "trouble": _text(pool.json["trouble"], 400),
        "output": output and untrusted(output[-1000:], 1000, keep_lines=True),
    }


def preview_json(found: Preview) -> Json:
    """The names may be those of files that a seller sent earlier."""
    warnings = [untrusted(warning, 1000) for warning in found.warnings(for_shell=False)]
    return {"inputs": _present(files=found.files, bytes=found.size, warnings=warnings or None)}


def budget_json(token: TokenJson) -> Json:
    return _present(**_picked(token, "name", "budget_usd", "spent_usd", "left_usd", "cards", "max_cards"))


def files_json(folder: Path) -> str:
    names = (str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())
    return untrusted("\n".join(sorted(islice(names, 1000))), 1000, keep_lines=True)


def cut_short(lease: Lease, token: TokenJson) -> str | None:
    """A warning for a lease that the budget will end before its term does."""
    unspent = Decimal(token["budget_usd"] or "inf") - Decimal(token["spent_usd"])
    if unspent * 3_600_000 >= lease.usd_per_hour * lease.json["record"]["termMs"] or not lease.usd_per_hour:
        return None
    lasts = format_duration(max(0, int(unspent * 3_600_000 / lease.usd_per_hour)))
    return f"Your budget pays for at most {lasts} of this lease. The node ends it then."


def _labels(labels: object) -> str | None:
    pairs = labels.items() if isinstance(labels, dict) else ()
    return _text(", ".join(f"{key}={value}" for key, value in pairs), 300)


def _text(value: object, longest: int) -> str | None:
    return untrusted(value, longest) if value and isinstance(value, str) else None


def _picked(found: Mapping[str, object], *names: str) -> Json:
    return {name: found.get(name) for name in names}


def _present(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
