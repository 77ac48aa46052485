"""The MCP server: the market as tools for an agent, within what its user has granted."""
