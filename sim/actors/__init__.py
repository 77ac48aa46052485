"""Who acts in a run: users, programs, operators, cheats and faults."""
