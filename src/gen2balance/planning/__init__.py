"""From the settings, the manifest, the store and some targets to one Plan. Nothing here writes a file."""
