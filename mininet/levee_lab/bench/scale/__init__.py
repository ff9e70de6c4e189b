"""Each feature at a usual size and at ten times that size."""
