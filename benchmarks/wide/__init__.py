"""Each feature at a usual size and at ten times that, to find what grows faster than its input."""
