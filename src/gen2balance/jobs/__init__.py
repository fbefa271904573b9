"""One file for each kind of job. Every file here is imported for planning, so heavy imports go inside `run`."""
