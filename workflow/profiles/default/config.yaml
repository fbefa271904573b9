# Snakemake applies this to every run, on top of any --profile.
cores: all
rerun-triggers: mtime   # Results carry their own keys, so an edit to a rule redoes nothing.
rerun-incomplete: true
keep-going: true        # One failing class does not stop the others.
nolock: true            # The store has its own claims, and a killed run leaves nothing to unlock.
scheduler: greedy
drop-metadata: true
resources:
  writer: 1
shared-fs-usage:        # All but source-cache, which needs a home folder that can be written.
  [input-output, persistence, software-deployment, software-deployment-cache, sources, storage-local-copies]
