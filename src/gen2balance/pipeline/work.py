"""Runs one job from its frozen recipe. Heavy imports stay inside the job that needs them."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gen2balance import hub
from gen2balance.config import validated
from gen2balance.errors import UserError, explained
from gen2balance.files import read_json
from gen2balance.pipeline import gpus
from gen2balance.store import Shelf, Store

Recipe = dict[str, Any]


def fetch(store: Store, recipe: Recipe) -> None:
    hub.obtain(recipe["model"], store)


def write_prompts(store: Store, recipe: Recipe) -> None:
    from gen2balance.prompts import compose
    from gen2balance.prompts.book import Book
    from gen2balance.prompts.writer import Profile

    settings = validated(recipe["settings"]).prompts
    orders = [
        compose.Order(
            o["class"],
            Book(store, *o["book"]),
            o["count"],
            o["exemplars"],
            o["corrected"] and Profile(**o["corrected"]),
        )
        for o in recipe["orders"]
    ]
    compose.compose(settings, compose.open_writer(settings, store), orders)
    print(compose.summary([order.book for order in orders]))


def generate(store: Store, recipe: Recipe) -> None:
    from gen2balance.prompts.book import Book
    from gen2balance.synthesis import produce
    from gen2balance.synthesis.recipe import recipe_of

    shelf, generator = Shelf(store, *recipe["shelf"]), validated(recipe["settings"]).generator
    if "pool" in recipe:
        produce.take_from_pool(shelf, recipe["class"], recipe["pool"])
    else:
        prompts = Book(store, *recipe["book"]).prompts()
        wanted = {clip: prompts[int(clip)] for clip in recipe["ids"]}
        produce.produce(shelf, recipe["class"], recipe_of(generator), generator.seed, wanted)


def handler(kind: str) -> Callable[[Store, Recipe], None]:
    if kind in ("cache", "train", "evaluate", "score"):
        from gen2balance import device
        from gen2balance.pipeline import learning

        device.one_thread_each()
        return getattr(learning, kind)
    if kind in ("row", "table"):
        from gen2balance.pipeline import results

        return lambda store, recipe: getattr(results, f"write_{kind}")(store, Path.cwd(), recipe)
    if kind in ("report", "leaks"):
        from gen2balance.pipeline import reporting

        return lambda store, recipe: getattr(reporting, f"write_{kind}")(store, Path.cwd(), recipe)
    return {"fetch": fetch, "write_prompts": write_prompts, "generate": generate}[kind]


def run(file: Path) -> None:
    """Leaves any explained fault beside the recipe, where the driver shows it and a retry finds it."""
    complaint = file.with_suffix(".error")
    if complaint.exists():
        raise UserError(complaint.read_text())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that a pre-empted job saves the clip in hand.
    job = read_json(file)
    store = Store(Path(job["store"]))
    try:
        with ExitStack() as stack:
            if job["gpus"]:
                os.environ["CUDA_VISIBLE_DEVICES"] = stack.enter_context(gpus.reserved(job["gpus"], store))
            handler(job["kind"])(store, job["recipe"])
    except Exception as error:
        if (message := explained(error)) is None:
            raise
        if message.startswith(str(store.root / "synthetic")):
            message += ". `gen2balance verify` finds every damaged clip, and says how to get it back."
        try:
            complaint.write_text(message)
        finally:
            raise UserError(message) from None
