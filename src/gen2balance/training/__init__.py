"""Losses, samplers, methods, and the one loop that runs them."""
