"""Keys, money, canonical form, signatures and msgpack. No I/O."""
