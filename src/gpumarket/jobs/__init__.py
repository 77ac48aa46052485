"""A job's logs, files, checkpoints and ports, between a buyer and its seller."""
