__use_yte__: true
__definitions__:
  - from gen2balance.pipeline.gpus import slurm_status_command

# Your cluster: the partition, the account and the limits are all set here.
default-resources:
  slurm_partition: h100
  # slurm_account: my-project   # If you set this, delete `slurm-no-account` below.
  runtime: 720                  # Minutes a job. Classes are cut into chunks that fit.
  mem_mb: 96000
slurm-no-account: true
# set-threads: {train: 12}      # CPUs a job. `exact` training asks for 20, and others for 4 or 8.
jobs: 200                       # Jobs queued or running at once, with one GPU each.

executor: slurm
local-cores: 2
retries: 5                      # For faults that may pass. A job goes on from where it stopped.
slurm-requeue: true
latency-wait: 60
slurm-status-command: ?slurm_status_command()
slurm-init-seconds-before-status-checks: 2
seconds-between-status-checks: 2
