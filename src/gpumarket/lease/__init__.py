"""Terms, the state table, metering and the money records. No I/O."""
