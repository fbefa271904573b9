"""Draws a figure that performs an action, for the demo."""

import math
import random
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from gen2balance.names import identity, seed_of
from gen2balance.video import Frames

Colour = tuple[int, int, int]
Swing = tuple[float, float]

# Each joint's (middle, swing), in degrees from hanging down: left and right upper arm, forearm, thigh and shin.
ACTIONS: dict[str, tuple[Swing, ...]] = {
    "waving": ((-12, 2), (115, 5), (-8, 2), (170, 35), (-6, 0), (6, 0), (-3, 0), (3, 0)),
    "star jumps": ((-100, -55), (100, 55), (-110, -60), (110, 60), (-22, -16), (22, 16), (-22, -16), (22, 16)),
    "squatting": ((88, 4), (82, 4), (90, 0), (86, 0), (55, 35), (48, 35), (-28, -18), (-33, -18)),
    "running": ((0, 50), (0, -50), (85, 45), (85, -45), (15, -45), (15, 45), (-40, -35), (-40, 35)),
    "kicking": ((-55, -15), (40, 10), (-90, 0), (140, 0), (-5, 0), (65, 45), (-3, 0), (50, 60)),
    "boxing": ((55, 35), (55, -35), (125, -35), (125, 35), (-20, 2), (24, 2), (-22, 0), (4, 0)),
}


@dataclass(frozen=True)
class Look:
    sky: Colour
    ground: Colour
    body: Colour
    height: float = 0.7
    """Of the figure, as a share of the frame."""
    cycles_per_second: float = 1.0
    light: float = 1.0
    clutter: int = 3
    outlined: bool = False
    grain: float = 0.0


def _joints(action: str) -> tuple[Swing, ...]:
    rng = random.Random(seed_of(identity(action)))
    invented = tuple((rng.uniform(-reach, reach), rng.uniform(-45, 45)) for reach in (160,) * 4 + (50,) * 4)
    return ACTIONS.get(identity(action), invented)


def draw(action: str, look: Look, seed: int, shape: tuple[int, int, int], fps: int) -> Frames:
    """`shape` is (frames, height, width)."""
    count, height, width = shape
    rng = random.Random(seed)
    joints = [(middle + rng.gauss(0, 6), swing * rng.uniform(0.8, 1.15)) for middle, swing in _joints(action)]
    unit = look.height * height / 4.4
    facing = rng.choice((-1, 1))
    phase = rng.uniform(0, math.tau)
    middle = width * rng.uniform(0.4, 0.6)
    floor = height * (0.5 + look.height / 2)
    scene = Image.new("RGB", (width, height), look.sky)
    pen = ImageDraw.Draw(scene)
    pen.rectangle((0, floor - unit * 0.6, width, height), look.ground)
    for _ in range(look.clutter):
        x = rng.uniform(0, width)
        size = rng.uniform(0.08, 0.25) * height
        shade = rng.uniform(0.8, 1.1)
        colour = tuple(min(255, int(value * shade)) for value in look.ground)
        pen.rectangle((x, floor - unit * 0.6 - size, x + size * 0.7, floor - unit * 0.6), colour)
    frames = []
    for number in range(count):
        beat = math.sin(phase + math.tau * look.cycles_per_second * number / fps)
        angles = [math.radians(centre + swing * beat) for centre, swing in joints]
        bones = [np.array([facing * math.sin(angle), math.cos(angle)]) * unit for angle in angles]
        hip = np.array([middle, floor - max(bones[4][1] + bones[6][1], bones[5][1] + bones[7][1])])
        neck = hip - (0, 1.45 * unit)
        lines = [[hip, neck]]
        for side in (0, 1):
            lines.append([neck, neck + 0.8 * bones[side], neck + 0.8 * (bones[side] + bones[side + 2])])
            lines.append([hip, hip + bones[side + 4], hip + bones[side + 4] + bones[side + 6]])
        frame = scene.copy()
        pen = ImageDraw.Draw(frame)
        thickness = max(1, round(unit * (0.17 if look.outlined else 0.3)))
        for line in lines:
            pen.line([tuple(point) for point in line], look.body, thickness, joint="curve")
        head = (neck[0], neck[1] - 0.48 * unit)
        pen.circle(head, 0.4 * unit, None if look.outlined else look.body, look.body, thickness)
        frames.append(np.asarray(frame))
    grain = np.random.default_rng(seed).normal(0, look.grain, (1, height, width, 1)).astype(np.float32)
    return (np.stack(frames) * np.float32(look.light) + grain).clip(0, 255).astype(np.uint8)
