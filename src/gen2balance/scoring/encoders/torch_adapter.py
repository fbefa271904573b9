"""All that is used of torch beyond its public interface. pyproject.toml bounds its version for this file's sake."""

from pathlib import Path
from typing import Any

import torch
from torch.jit._serialization import load


def load_torchscript(file: Path, device: torch.device) -> Any:
    """torch has no public reader of TorchScript, and the I3D that defines FVD is published in that form."""
    return load(file, map_location=device).eval()
