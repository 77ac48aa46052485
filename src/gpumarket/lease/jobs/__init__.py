"""Jobs as values: what is ordered, what runs, and how it stands."""
