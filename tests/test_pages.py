"""The report, and the files that go with a table."""

import csv
import html
import re
import shutil

import pytest
import random_models
from chromium import MARKUP, open_page
from playwright.sync_api import expect
from support import AWKWARD_NAME, Lab, draw_clip
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_best import ENCODER

from gen2balance.report import formats
from gen2balance.store import Store
from gen2balance.training import checkpoint

pytestmark = pytest.mark.xdist_group("pages")
REPORT = "results/report.html"
TARGETS = ("results/best.csv", "results/quick.csv", "results/advice.csv", "results/leaks.csv", "scores", REPORT)


def coloured(folder, videos, videomae, **settings):
    random_models.backbone("dinov2", folder / "dino")
    lab = Lab.create(folder / "w", videos, videomae, {"scoring.image_model": str(folder / "dino"), **settings})
    (lab.root / "colour.py").write_text(ENCODER)
    lab.set({"encoders": ["colour.py:Colour"], "dataset.look_alikes": False})
    return lab


@pytest.fixture(scope="module")
def space(tmp_path_factory, videos, videomae):
    sweep = {"filled": {"method": "real-prior"}, "slow": {"method": "real-prior", "set": {"train.lr": 0.0005}}}
    lab = coloured(tmp_path_factory.mktemp("pages"), videos, videomae, **{"rows.quick": sweep})
    draw_clip(lab.videos / "test/waving/odd.mp4", "running", 99)
    lab.build("profiles")
    (profile,) = lab.root.glob("data/profiles/*/waving.yaml")
    profile.write_text(profile.read_text().replace("the whole movement", MARKUP))
    lab.build(*TARGETS)
    return lab


@pytest.fixture
def page():
    with open_page() as page:
        yield page


def text_of(space):
    page = re.sub(r"(?s)<(style|script).*?</\1>|<[^>]*>", "", (space.root / REPORT).read_text())
    return " ".join(html.unescape(page).split())


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
@pytest.mark.parametrize("order", range(4))
def test_the_report_waits_for_the_other_targets_in_any_order(lab, order):
    shown = lab().run(f"PYTHONHASHSEED={order} snakemake -n results/report.html results/quick.csv scores")
    inputs = re.search(r"rule page:\n\s+input: (.*)", shown)[1]
    assert all(part in inputs for part in ("results/quick.csv", "/score/quality-", "/generate/"))


@pytest.mark.parametrize("table", ["best", pytest.param("quick", marks=pytest.mark.slow)])
def test_the_report_counts_the_clips_in_the_trained_models_record(tmp_path, videos, videomae, table):
    space = coloured(tmp_path, videos, videomae)

    def added():
        space.build(f"results/{table}.csv", REPORT)
        (key,) = space.experiments().experiment(table, "filled").runs[0].model_keys
        clips = checkpoint.read_record(Store(space.store).checkpoint(key))["clips"]
        text = text_of(space)
        assert f"{clips['real']} real training clips, {clips['generated']} added in {table}/filled." in text
        by_class = [tuple(map(int, pair)) for pair in re.findall(r"(\d+) of (\d+) added", text)]
        assert sum(own for own, _ in by_class) == clips["generated"] and all(own <= most for own, most in by_class)
        return clips["generated"]

    assert added() == 5 and not space.plan(REPORT).graph.jobs
    waving = [name.removeprefix("synthetic/")[:-4] for name in sorted(space.clips()) if "/waving/" in name]
    shown = (space.root / REPORT).read_text().count('class="clip"')
    (space.root / "data/verdicts.csv").write_text(f"clip,verdict\n{waving[0]},reject\n")
    assert added() == 4 and "Of 5 made, 1 were rejected" in text_of(space)
    assert (space.root / REPORT).read_text().count('class="clip"') == shown - 1
    space.set({"filter.refill": 1})
    assert added() == 5 and "Of 10 made, 1 were rejected in review, and 4 were dropped" in text_of(space)
    if table == "quick":
        space.set({"filter.action": "drop", "filter.threshold": 1})
        (space.root / "data/verdicts.csv").write_text(f"clip,verdict\n{waving[1]},accept\n")
        assert 1 <= added() < 5


@pytest.mark.slow
def test_the_leak_summary_gives_the_largest_cosine_of_its_pairs(space):
    largest = max(float(row["cosine"]) for row in rows_of(space.root / "results/leaks.csv"))
    assert f"the largest is {largest:.3f}" in text_of(space)


@pytest.mark.slow
def test_the_files_for_a_paper(space):
    assert {row: line["train.lr"] for row, line in space.table().items()} == {"filled": "0.3", "slow": "0.0005"}
    lines = rows_of(space.root / "results/predictions/best/real.csv")
    (wrong,) = (line for line in lines if line["correct"] == "0")
    assert len(lines) == 13 and wrong["clip"].endswith("waving/odd.mp4") and wrong["predicted"] == "running"
    plots = {path.stem: path.read_bytes()[:4] for path in space.root.glob("results/report/plots/*")}
    assert plots == dict.fromkeys(["fill", "gains", "confusion", "curves"], b"%PDF")
    events = EventAccumulator(str(space.root / "results/report/tensorboard/quick/filled")).Reload()
    losses = [float(line["loss"]) for line in rows_of(space.root / "results/curves/quick/filled.csv")]
    assert len(losses) == 12 and [event.value for event in events.Scalars("train/loss")] == pytest.approx(losses)
    assert "results/report" not in space.run("git status --short --untracked-files=all")


def test_latex_has_booktabs_a_label_and_the_best_in_bold():
    rows = [{"row": row, "avg": avg, "B": 4, "mode": "cached", "seeds": 1} for row, avg in (("a", 50.0), ("g", 61.5))]
    text = formats.as_latex("Title", rows, "table5")
    assert re.findall(r"\\textbf\{(.*?)\}", text) == ["61.5"] and r"\hline" not in text
    assert all(part in text for part in (r"\toprule", r"\midrule", r"\bottomrule", r"\label{tab:table5}"))


@pytest.mark.browser
def test_the_report_is_one_file_that_opens_with_the_answer(space, page, tmp_path):
    page.goto(shutil.copyfile(space.root / REPORT, tmp_path / "sent.html").as_uri())
    best = space.table("best")
    answer = page.inner_text("#answer")
    assert f"Use results/best/real: {float(best['real']['avg']):.1f}% accurate" in answer
    assert "gen2balance predict results/best/real VIDEO" in answer and "cannot tell" in answer and "5 clips" in answer

    names = page.locator("#classes details:visible summary > b")
    expect(names.first).to_have_text("waving")
    page.select_option("#order", "real")
    expect(names).to_have_text([AWKWARD_NAME, "waving", "running"])
    page.fill("#search", "WAV")
    expect(names).to_have_text(["waving"])
    names.click()
    text = page.inner_text("body")
    assert all(part in text for part in (MARKUP, "Taken for running", "Quality 0.", "Confusion matrix", "worth buying"))
    assert page.locator("summary b b, img[src=x]").count() == 0

    clip = page.locator("#classes details:visible .clip").first
    clip.scroll_into_view_if_needed()
    page.wait_for_function("video => video.currentTime > 0", arg=clip.locator("video").element_handle())
    clip.get_by_text("Pause").click()
    expect(clip.locator("video")).to_have_js_property("paused", True)
    clip.get_by_text("Enlarge").click()
    page.wait_for_function("document.querySelector('#large video').videoWidth > 0")
    assert page.locator("#large video").bounding_box()["width"] > 2 * clip.bounding_box()["width"]


@pytest.mark.browser
def test_the_report_fits_a_phone_and_follows_dark_mode(space, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto((space.root / REPORT).as_uri())
    page.evaluate("for (const details of document.querySelectorAll('details')) details.open = true")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert min(clip.bounding_box()["width"] for clip in page.locator(".clip").all()) > 300
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 25, 30)")
