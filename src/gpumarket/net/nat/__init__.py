"""Being reached from behind a router: reachability checks, relays and hole punching."""
