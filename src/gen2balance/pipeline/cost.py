"""What generating will cost, before any of it is spent."""

import bisect
import copy
from collections.abc import Iterable, Sequence
from typing import Any

from gen2balance.config import MAX_B, Settings
from gen2balance.data.groups import fill
from gen2balance.errors import UserError
from gen2balance.features.layout import view_bytes, views_for
from gen2balance.pipeline.planner import Planner
from gen2balance.pipeline.schedule import likely_shape
from gen2balance.pipeline.supply import Line, Lot, with_spares
from gen2balance.pipeline.targets import STEPS, result_in
from gen2balance.prompts import compose
from gen2balance.synthesis.recipe import PRESETS

# Estimates: Gemini's list price for a million tokens, and replies that think for as long as they write.
DOLLARS_IN, DOLLARS_OUT = 1.5, 7.5
PROFILE_DOLLARS = (14_000 * DOLLARS_IN + 2_000 * DOLLARS_OUT) / 1e6
PROMPT_DOLLARS = (85 * DOLLARS_IN + 120 * DOLLARS_OUT) / 1e6
BYTES_PER_PIXEL = 0.05


def _missing(lots: Iterable[Lot]) -> tuple[int, dict[Line, set[str]]]:
    """The clips needed, each counted once, and those of them that are not made."""
    wanted: dict[Line, set[str]] = {}
    for lot in lots:
        wanted.setdefault(lot.line, set()).update(lot.ids)
    return sum(map(len, wanted.values())), {line: ids - line.made for line, ids in wanted.items() if ids - line.made}


def _bill(planner: Planner, missing: dict[Line, set[str]]) -> dict[str, Any]:
    seconds, disk, dollars, sources = 0.0, 0.0, dict[str, float](), set()
    for line, ids in missing.items():
        recipe, prompts = line.recipe, line.settings.prompts
        each, source = planner.supply.speed(line.shelf.collection, recipe)
        seconds += each * len(ids)
        sources.add(source if each else "no GPU needed")
        disk += len(ids) * recipe.width * recipe.height * recipe.frames * BYTES_PER_PIXEL
        if not line.pooled and compose.is_hosted(prompts) and prompts.writer == "gemini":
            unwritten = max((int(clip) + 1 for clip in ids if clip.isdecimal()), default=0) - len(line.book)
            profile = compose.has_profile(prompts) and not line.book.profile_path.exists()
            price = max(0, unwritten) * PROMPT_DOLLARS + profile * PROFILE_DOLLARS
            dollars[str(line.book)] = max(price, dollars.get(str(line.book), 0))
    return {
        "clips_missing": sum(map(len, missing.values())),
        "gpu_hours": round(seconds / 3600, 4),
        "speed": "; ".join(sorted(sources)),
        "gemini_dollars": round(sum(dollars.values()), 2),
        "clips_gb": round(disk / 1e9, 3),
    }


def _cache_gb(planner: Planner, settings: Settings) -> float:
    if settings.train.mode != "cached":
        return 0.0
    counts, cache = planner.manifest.counts, settings.cache
    views = sum(
        counts[n] * views_for(counts[n], cache) + k * views_for(counts[n] + k, cache)
        for n, k in fill(counts, settings.B).items()
    )
    return round(views * view_bytes(likely_shape(settings.backbone), cache) / 1e9, 3)


def _filled_to(planner: Planner, target: int) -> Planner:
    workspace = copy.copy(planner.workspace)
    workspace.settings = planner.settings.changed({"B": target})
    return Planner(workspace, adopt=False)


def largest_fill(planner: Planner, hours: float) -> int:
    """The largest B whose missing clips fit in so many GPU hours."""
    settings, counts = planner.settings, planner.manifest.counts
    lines = [lot.line for lot in planner.supply.lots(settings).values()]
    if lines[0].pooled:
        return min(counts[line.name] + len(line.pool) for line in lines)
    seconds = planner.supply.speed(lines[0].shelf.collection, lines[0].recipe)[0]
    places = {}
    for line in lines:
        reach = len(line.shelf.listed()) + max((int(clip) + 1 for clip in line.made if clip.isdecimal()), default=0)
        places[line] = [place for place, clip in enumerate(line.first(reach)) if clip in line.made]

    def spent(target: int) -> float:
        taken = {line: with_spares(max(0, target - counts[line.name]), settings) for line in lines}
        return seconds * sum(count - bisect.bisect_left(places[line], count) for line, count in taken.items())

    return bisect.bisect_right(range(MAX_B + 1), hours * 3600, key=spent) - 1


def _within(planner: Planner, tables: list[str], hours: float) -> Planner:
    """A planner for the largest B at which these tables fit. Some need more clips than one fill."""

    def spent(other: Planner) -> float:
        return _bill(other, _missing(other.lots(tables))[1])["gpu_hours"]

    if not hours >= 0:
        raise UserError("--hours must be zero or more.")
    target = largest_fill(planner, hours)
    if target == MAX_B and not _bill(planner, _missing(planner.lots())[1])["gpu_hours"]:
        raise UserError("This generator takes no GPU time to speak of, so hours do not limit B.")
    if spent(largest := _filled_to(planner, target)) <= hours:
        return largest
    smaller = range(min(planner.manifest.counts.values()) + 1, target)  # Below these, a study has no class to fill.
    if not (fitting := bisect.bisect_right(smaller, hours, key=lambda size: spent(_filled_to(planner, size)))):
        raise UserError(f"No B fits {', '.join(tables)} in {hours:g} GPU hours.")
    return _filled_to(planner, smaller[fitting - 1])


def plan(planner: Planner, targets: Sequence[str] = (), hours: float | None = None) -> dict[str, Any]:
    """A target is a table's name, or a table, row or step as Snakemake takes it."""
    names = [result_in(target) or target.removesuffix(".csv").rstrip("/") for target in targets or ["all"]]
    tables = [table for name in names for table in (planner.settings.tables if name in ("all", *STEPS) else [name])]
    if hours is not None:
        planner = _within(planner, tables, hours)
    settings, (needed, missing) = planner.settings, _missing(planner.lots(tables))
    found = {
        "B": max(planner.manifest.counts.values()) if settings.B is None else settings.B,
        "tables": tables,
        "clips_needed": needed,
        **_bill(planner, missing),
        "cache_gb": _cache_gb(planner, settings),
        "classes_unfinished": len({line.name for line in missing}),
    }
    if settings.generator.backend == "diffusers":
        others = {preset: settings.changed({"generator.preset": preset}) for preset in PRESETS}
        found["presets"] = {p: _bill(planner, _missing(planner.supply.lots(s).values())[1]) for p, s in others.items()}
    return found


def _costs(bill: dict[str, Any]) -> str:
    gemini = f", about ${bill['gemini_dollars']:,.0f} of Gemini" if bill["gemini_dollars"] else ""
    speed = f" ({bill['speed']})" if bill["speed"] else ""
    return (
        f"{bill['clips_missing']:,} clips to make: {bill['gpu_hours']:,.1f} GPU hours{speed}{gemini}, "
        f"about {bill['clips_gb']:,.1f} GB"
    )


def describe(found: dict[str, Any]) -> str:
    done = found["clips_needed"] - found["clips_missing"]
    lines = [
        f"B = {found['B']}, for {', '.join(found['tables'])}: {found['clips_needed']:,} clips needed, {done:,} made, "
        f"{found['classes_unfinished']} classes unfinished",
        _costs(found),
        f"Token cache: {found['cache_gb']:,.1f} GB",
    ]
    if "presets" in found:
        lines += ["", "Filling every class to B, by generator.preset:"]
        lines += [f"  {name:<6} {_costs(bill)}" for name, bill in found["presets"].items()]
    return "\n".join(lines)


def of_run(planner: Planner) -> str:
    missing = {
        line: ids for line in planner.supply.lines.values() if (ids := {c for c, job in line.wanted.items() if job})
    }
    return f"Plan: {_costs(_bill(planner, missing))}."
