"""A generator whose faults a test orders by leaving files in the workspace. It is copied there."""

import errno
import time
from pathlib import Path

import numpy as np

from gen2balance.synthesis.figures import Look, draw

HERE = Path(__file__).parent
FAULTS = {"memory": MemoryError("CUDA out of memory"), "disk": OSError(errno.ENOSPC, "No space left on device")}


class Flaky:
    seconds_per_clip = 0.01

    def __init__(self, recipe, noise=False, seconds=0.0):
        self.noise, self.seconds, self.made = noise, seconds, 0
        with open(HERE / "loads.txt", "a") as loads:
            print("loaded", file=loads)

    def render(self, prompt, seed):
        action = next((name for name in ("running", "waving") if name in prompt), "kicking")
        for name, fault in FAULTS.items():
            if (order := (HERE / f"{name}-{action}")).exists() and self.made:
                order.unlink()
                raise fault
        while self.made and (HERE / f"hold-{action}").exists():
            (HERE / f"held-{action}").touch()
            time.sleep(0.1)
        time.sleep(self.seconds)
        self.made += 1
        with open(HERE / "renders.txt", "a") as renders:
            print(seed, file=renders)
        if self.noise:
            return np.random.default_rng(seed).integers(256, size=(9, 32, 64, 3), dtype=np.uint8)
        colour = {"running": (220, 60, 60), "waving": (60, 200, 60), "kicking": (60, 60, 220)}[action]
        return draw(action, Look(colour, colour, (0, 0, 0)), seed, (9, 32, 64), 16)
