"""The arbiter, and what it has imposed, on disk and on the switches."""
