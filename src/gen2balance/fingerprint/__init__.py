"""Finds the code that a computation runs, and hashes what could change its numbers. Nothing is imported or run."""
