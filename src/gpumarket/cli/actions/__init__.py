"""Steps that several commands share: starting daemons, following jobs and moving files."""
