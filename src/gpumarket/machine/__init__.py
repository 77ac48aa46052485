"""The seller's machine: the sandbox in which jobs run."""
