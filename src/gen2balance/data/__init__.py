"""Real clips: lists and folders, splits, groups and the manifest."""
