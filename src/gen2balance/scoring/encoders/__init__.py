"""Frozen networks that turn clips, and some of them text, into vectors."""
