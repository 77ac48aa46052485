"""The node's values as JSON, where that needs the node. `schema.views` has those that do not."""
