"""The only code that knows Snakemake, DVC and SLURM. It also holds `models.load`, which opens a trained model."""
