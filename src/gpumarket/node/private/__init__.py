"""Private markets: memberships, and the operator who grants them."""
