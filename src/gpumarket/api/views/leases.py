"""A lease as JSON."""

from gpumarket.api.views.names import member_name, seller_name
from gpumarket.lease.jobs.job import runs_jobs_for
from gpumarket.lease.lease import Lease
from gpumarket.node.node import Node
from gpumarket.schema import views
from gpumarket.schema.market import LeaseJson


def lease_json(node: Node, lease: Lease) -> LeaseJson:
    shape, seller = _unnamed_json(node, lease), lease.agreement.seller
    shape["buyer_name"] = member_name(node, lease.agreement.buyer)
    shape["seller_name"] = seller_name(node, seller, shape["seller_name"])
    shape["seller_member"] = member_name(node, seller)
    claim = lease.agreement.claimed
    if claim and (proof := node.card_proofs.of_offer(seller, claim)):
        shape["evidence"], shape["proof"] = views.evidence(claim.is_detected, proof), views.proof_json(proof)
    return shape


def _unnamed_json(node: Node, lease: Lease) -> LeaseJson:
    cover, payer = node.history.cover(lease.id), node.buyer.payer(lease.id)
    if lease.ended:
        return views.lease_json(lease, cover)
    offer = lease.agreement.claimed
    runs_jobs = bool(offer and runs_jobs_for(offer, lease.agreement, node.context.is_private))
    if payer:
        age_ms = node.context.clock.steady_ms() - payer.gauges_ms
        return views.lease_json(lease, cover, payer.gauges, age_ms, runs_jobs=runs_jobs)
    return views.lease_json(lease, cover, node.preemption.gauges_of(lease), runs_jobs=runs_jobs)
