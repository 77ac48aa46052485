"""Commands, tables, and turning errors into advice."""
