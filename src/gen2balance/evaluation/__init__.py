"""Predictions, accuracy and intervals."""
