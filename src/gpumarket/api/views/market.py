"""A search result as JSON."""

from gpumarket.api.views.names import member_name, seller_name
from gpumarket.market.search.index import Match
from gpumarket.node.node import Node
from gpumarket.schema import views
from gpumarket.schema.market import MatchJson


def match_json(node: Node, match: Match) -> MatchJson:
    context, standing = node.context, node.standings.of(match.ask.seller)
    pays = context.hub.kind if context.hub and node.shortlist.shares_hub(match.ask) else "iou"
    proof = node.card_proofs.of(match.ask)
    shape = views.match_json(match, context.identity.key, context.clock.now_ms(), pays, standing, proof)
    seller, standings = match.ask.seller, node.standings
    shape["track_record"] = views.track_record_json(
        standings.outlook(seller, match.rate),
        standings.records.tally(seller),
        standings.statement(seller),
        node.buyer.chooser.is_last(match.ask),
    )
    shape["seller_name"] = seller_name(node, match.ask.seller, match.ask.name)
    shape["seller_member"] = member_name(node, match.ask.seller)
    return shape
