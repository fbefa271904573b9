"""Tests of a machine: whether it has all that a run needs, and how fast it is."""
