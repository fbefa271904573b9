"""Backbones cut into a frozen trunk and a trained top, their views, and the token cache."""
