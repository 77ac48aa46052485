"""Finding peers and remembering them."""
