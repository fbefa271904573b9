"""Writes results/report.html and results/leaks.csv."""

from collections import Counter
from pathlib import Path
from typing import Any

from gen2balance.device import ahead
from gen2balance.evaluation import accuracy
from gen2balance.files import read_json, replace
from gen2balance.pipeline import results
from gen2balance.pipeline.overview import SHOWN
from gen2balance.pipeline.supply import uid
from gen2balance.prompts.book import Book
from gen2balance.report import formats, pages, plots
from gen2balance.store import Shelf, Store

Recipe = dict[str, Any]
LEAKS_SHOWN = 20


def write_leaks(store: Store, root: Path, recipe: Recipe) -> None:
    found = read_json(store.result(recipe["score"]))
    lines = [
        {
            "rank": rank,
            **{
                f"{kind}{end}": recipe[kind][pair[kind]][n]
                for kind in ("test", "generated")
                for n, end in enumerate(("", "_class"))
            },
            "cosine": pair["cosine"],
            "real_control": pair["control"],
            "flagged": int(pair["cosine"] >= found["threshold"]),
            "key": f"k{recipe['key']}",
        }
        for rank, pair in enumerate(found["pairs"], 1)
    ]
    replace(root / "results" / "leaks.csv", formats.as_csv(lines))
    print(_leak_summary(found))


def _leak_summary(found: Recipe) -> str:
    flagged = sum(pair["cosine"] >= found["threshold"] for pair in found["pairs"])
    made, real = ("/".join(f"{value:.2f}" for value in found["quantiles"][kind]) for kind in ("generated", "real"))
    return (
        f"{flagged} of {len(found['pairs'])} test clips have a generated clip as close as a cropped copy would be "
        f"(cosine {found['threshold']:.3f}). The closest clip's cosine (median/95%/largest) is {made} among "
        f"generated clips, and {real} among as many real training clips."
    )


def _class_view(store: Store, entry: Recipe, scores: Recipe) -> Recipe:
    shelf, profile = Shelf(store, *entry["shelf"]), Book(store, *entry["book"]).profile()
    here = shelf.made()
    made = sorted(
        (clip for clip in entry["ids"] if clip in here),
        key=lambda clip: -scores[uid(shelf, clip)]["quality"] if scores else 0,
    )
    chosen = dict.fromkeys(made[n * (len(made) - 1) // (SHOWN - 1)] for n in range(SHOWN) if made)
    records = shelf.records()
    clips = [
        {
            "uid": uid(shelf, c),
            "path": str(shelf.path(c)),
            "caption": pages.caption(scores.get(uid(shelf, c)), records.get(c, [{}])[-1]),
        }
        for c in chosen
    ]
    return entry | {"profile": profile, "made": len(made), "made_clips": clips, "accuracy": ""}


def _leak_view(store: Store, recipe: Recipe, best: results.RowResult | None) -> Recipe:
    found = read_json(store.result(recipe["score"]))
    summary = _leak_summary(found)
    flagged = {pair["test"] for pair in found["pairs"] if pair["cosine"] >= found["threshold"]}
    if best and flagged:
        kept = [n for n, clip in enumerate(best.tests[0]["clips"]) if clip not in flagged]
        per_class = accuracy.per_class([best.labels[n] for n in kept], [best.right[0][n] for n in kept])
        summary += (
            f" Without them, row {best.recipe['row']} scores "
            f"{accuracy.mean_of(per_class, per_class) or 0:.1f} on its first seed."
        )
    pairs = [
        {
            "title": (
                f"{pair['cosine']:.3f}{', flagged' if pair['test'] in flagged else ''}: "
                f"{recipe['test'][pair['test']][0]}"
            ),
            "clips": [
                {"uid": pair[k], "path": recipe[k][pair[k]][2], "caption": f"{k}: {recipe[k][pair[k]][0]}"}
                for k in ("test", "generated")
            ],
        }
        for pair in found["pairs"][:LEAKS_SHOWN]
    ]
    return {"summary": summary, "pairs": pairs}


def _confusions(result: results.RowResult) -> list[list[str]]:
    names, sizes = result.recipe["classes"], Counter(label for test in result.tests for label in test["labels"])
    wrong = Counter(
        pair
        for test in result.tests
        for pair in zip(test["labels"], test["predicted"], strict=True)
        if pair[0] != pair[1]
    )
    worst = sorted(wrong, key=lambda pair: -wrong[pair] / sizes[pair[0]])[:10]
    lines = [[names[true], names[said], f"{wrong[true, said] / sizes[true]:.0%}"] for true, said in worst]
    return [["class", "taken for", "of its clips"], *lines] if lines else []


def write_report(store: Store, root: Path, recipe: Recipe) -> None:
    scores = read_json(path) if (path := store.result(recipe["scores"])).exists() else {}
    classes, shown = [_class_view(store, entry, scores) for entry in recipe["classes"]], []
    fill = plots.distribution(*([entry[key] for entry in classes] for key in ("name", "real", "made")))
    figures, best = [("Real and added clips", "half", fill)], None
    for table in recipe["tables"]:
        rows = results.table_rows(store, table)
        shown.append(table | {"lines": formats.display(rows), "caption": formats.caption(rows)})
        if table["table"] == "scaling":
            figures.append(("Accuracy against B and against cost", "whole", plots.scaling(rows)))
    if first := next((table for table in recipe["tables"] if table["table"] != "forgetting"), None):
        rows_of = [results.RowResult(store, row) for row in first["rows"]]
        base = next((row for row in rows_of if row.recipe["row"] == first["reference"]), rows_of[0])
        best = next((row for row in reversed(rows_of) if row.recipe["method"] == "gen2balance"), rows_of[-1])
        tested = [entry for entry in classes if entry["name"] in best.per_class]
        for entry in tested:
            entry["accuracy"] = "; " + ", ".join(
                f"{r.per_class[entry['name']]:.0f}% in row {r.recipe['row']}" for r in (base, best)
            )
        gains = plots.gains(
            [e["name"] for e in tested], [best.per_class[e["name"]] - base.per_class[e["name"]] for e in tested]
        )
        figures.insert(1, (f"Row {best.recipe['row']} against row {base.recipe['row']}, by class", "half", gains))
        figures.append(
            (
                "Training curves",
                "half",
                plots.curves({r.recipe["row"]: [e["loss"] for e in r.curve()] for r in rows_of}),
            )
        )
    leaks = recipe["leaks"] and _leak_view(store, recipe["leaks"], best)
    clips = [clip for entry in classes for clip in entry["real_clips"] + entry["made_clips"]]
    clips += [clip for pair in leaks["pairs"] for clip in pair["clips"]] if leaks else []
    drawn = ahead(lambda clip: pages.preview(clip["path"], root / "results" / "report" / f"{clip['uid']}.webp"), clips)
    view = {
        "tables": shown,
        "classes": classes,
        "plots": [dict(zip(("title", "size", "svg"), figure, strict=True)) for figure in figures],
        "best": best and f"row {best.recipe['row']}",
        "confusions": best and _confusions(best),
        "leaks": leaks,
        "scored": bool(scores),
        "shown": {clip["uid"] for clip, ok in zip(clips, drawn, strict=True) if ok},
    }
    replace(root / "results" / "report.html", pages.render("report.html", **recipe | view))
