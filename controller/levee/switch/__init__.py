"""What one switch should hold, and the steward that keeps it so."""
