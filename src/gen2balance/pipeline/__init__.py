"""From settings to rows, keys and jobs: what is missing, and what it will cost."""
