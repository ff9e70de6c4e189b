"""P4Runtime, with no knowledge of what the tables are for."""
