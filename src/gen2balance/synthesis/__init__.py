"""Generated clips: the generators, and the import of released ones."""
