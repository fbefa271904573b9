"""The demo's generator, which draws what it reads in a prompt, and the demo's "real" clips in another style."""

import random
from pathlib import Path

from gen2balance import video
from gen2balance.names import seed_of
from gen2balance.synthesis.figures import Colour, Look, draw
from gen2balance.synthesis.recipe import Recipe

SCENES: dict[str, tuple[Colour, Colour]] = {
    "home": ((240, 222, 196), (196, 160, 124)),
    "city": ((200, 208, 222), (150, 150, 160)),
    "countryside": ((176, 216, 244), (196, 204, 116)),
    "hall": ((226, 214, 232), (204, 176, 140)),
    "park": ((190, 228, 240), (136, 200, 136)),
    "town": ((244, 214, 204), (184, 170, 160)),
}
DEMO_COUNTS = {"running": 36, "waving": 24, "squatting": 20, "star jumps": 4, "boxing": 2, "kicking": 2}
DEMO_TESTS = 10
DEMO_FILL = 20


class Sketch:
    hardware = "cpu"

    def __init__(self, recipe: Recipe, action: str) -> None:
        self.action = action
        self.fps = recipe.fps or 16
        self.shape = (recipe.frames, recipe.height, recipe.width)

    def render(self, prompt: str, seed: int) -> video.Frames:
        def read[T](words: dict[str, T], otherwise: T) -> T:
            return next((value for word, value in words.items() if word in prompt.lower()), otherwise)

        look = Look(
            *read(SCENES, ((236, 236, 228), (200, 200, 190))),
            body=read({"colourful": (190, 40, 90), "professional": (30, 60, 150)}, (50, 50, 60)),
            height=read({"close": 0.85, "wide": 0.55}, 0.7),
            cycles_per_second=read({"slow": 0.6, "quick": 1.5}, 1.0),
            light=read({"dim": 0.6, "bright": 1.08, "soft": 0.85}, 1.0),
            clutter=read({"empty": 0, "cluttered": 8}, 2),
            outlined=True,
        )
        return draw(self.action, look, seed, self.shape, self.fps)


def draw_demo_data(folder: Path) -> None:
    for action, count in DEMO_COUNTS.items():
        for split, clips in (("train", count), ("test", DEMO_TESTS), ("pool", max(0, DEMO_FILL - count))):
            (folder / split / action).mkdir(parents=True)
            for number in range(clips):
                rng = random.Random(seed := seed_of("demo", split, action, number))
                sky, ground, body = (
                    (rng.randint(*span), rng.randint(*span), rng.randint(*span))
                    for span in ((150, 235), (110, 190), (10, 110))
                )
                look = Look(
                    sky,
                    ground,
                    body,
                    rng.uniform(0.55, 0.85),
                    rng.uniform(0.6, 1.5),
                    clutter=rng.randint(0, 7),
                    grain=6,
                )
                video.write(
                    folder / split / action / f"{number:02d}.mp4",
                    draw(action, look, seed, (60, 128, 160), 25),
                    25,
                    crf=26,
                    preset="veryfast",
                )
