"""The API's JSON, described once. Validation, OpenAPI, the MCP tools and a job's options all follow from it."""
