"""The report and the review page, in headless Chromium."""

import http.client
import json
import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import random_models
from playwright.sync_api import expect, sync_playwright
from support import AWKWARD_NAME, Lab, wait_for

from gen2balance.training import checkpoint

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("pages")]
MARKUP = "<img src=x onerror=alert(1)></script>"


@pytest.fixture(scope="module")
def space(tmp_path_factory, videos, videomae):
    folder = tmp_path_factory.mktemp("pages")
    random_models.backbone("dinov2", folder / "dino")
    lab = Lab.create(folder / "w", videos, videomae, {"scoring.image_model": str(folder / "dino")})
    lab.run("snakemake profiles")
    (profile,) = lab.root.glob("data/profiles/*/waving.yaml")
    profile.write_text(profile.read_text().replace("the whole movement", MARKUP))
    lab.run("snakemake results/quick.csv results/leaks.csv scores results/report.html")
    return lab


@pytest.fixture
def page():
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page, faults = browser.new_page(), []
        page.on("dialog", faults.append)
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(("file:", "data:", "http://127.0.0.1:")) or faults.append(r.url))
        yield page
        browser.close()
    assert not faults


@contextmanager
def review(space, options=""):
    log = space.root.with_suffix(".log")
    log.write_text("")
    with space.background(f"gen2balance review --port 0 {options}"):
        yield wait_for(lambda: re.search(r"Open (\S+)", log.read_text()))[1]


@pytest.mark.parametrize("order", range(4))
def test_the_report_waits_for_the_other_targets_in_any_order(lab, order):
    shown = lab().run(f"PYTHONHASHSEED={order} snakemake -n results/report.html results/quick.csv scores")
    inputs = re.search(r"rule page:\n\s+input: (.*)", shown)[1]
    assert all(part in inputs for part in ("results/quick.csv", "/score/quality-", "/generate/"))


def test_the_report_opens_from_disk_and_shows_text_as_text(space, page):
    assert "Nothing to be done" in space.run("snakemake results/report.html")
    page.goto((space.root / "results/report.html").as_uri())
    page.evaluate(
        "for (const d of document.querySelectorAll('details')) d.open = true; for "
        "(const i of document.images) i.loading = 'eager'"
    )
    page.wait_for_function("[...document.images].every(i => i.complete && i.naturalWidth)")
    text = page.inner_text("body")
    assert all(
        part in text
        for part in (AWKWARD_NAME, MARKUP, space.table()["filled"]["avg"], "Quality 0.", "closest to a test clip")
    )
    assert page.locator("summary b b, img[src=x]").count() == 0 and page.locator("details img").count() >= 11


def test_verdicts_survive_a_killed_server_and_training_honours_them(space, page):
    with review(space) as url:
        page.goto(url)
        about = []
        for number, key in enumerate("nyy", 1):
            expect(page.locator("#place")).to_have_text(f"{number} of 5")
            page.wait_for_function("() => document.getElementById('clip').videoWidth > 0")
            about.append(page.inner_text("#about"))
            page.keyboard.press(key)
        expect(page.locator("#place")).to_have_text("4 of 5")
    qualities = [float(re.search(r"Quality (\d\.\d+)", text)[1]) for text in about]
    assert qualities == sorted(qualities)
    page.keyboard.press("n")
    expect(page.locator("#fault")).to_contain_text("Not saved")
    with review(space) as url:
        page.goto(url)
        expect(page.locator("#place")).to_have_text("4 of 5")
        page.keyboard.press("ArrowRight")
        seen = []
        for number in (5, 4, 3, 2, 1):
            expect(page.locator("#place")).to_have_text(f"{number} of 5")
            seen.append(page.inner_text("body"))
            page.keyboard.press("ArrowLeft")
        assert (
            "rejected" in seen[-1]
            and any(MARKUP in text for text in seen)
            and any(AWKWARD_NAME in text for text in seen)
        )
    made = space.made()
    space.run("snakemake results/report.html")
    assert "not shown: quick.csv" in (space.root / "results/report.html").read_text()
    space.run("snakemake")
    (run,) = space.stages("quick", "filled")
    assert checkpoint.read(space.store / f"checkpoints/models/{run.key}.safetensors")[1]["clips"]["generated"] == 4
    assert not any(re.search(r"\((\S+)\)$", about[0])[1] in example.path for example in space.examples(run))
    space.assert_kept(made)
    space.set({"filter.refill": 0.3})
    assert space.json("gen2balance plan --json")["clips_missing"] == 2
    space.set({"filter.refill": 0})


def test_the_server_serves_only_its_clips_and_obeys_only_its_page(space):
    verdicts = space.root / "data/verdicts.csv"
    before = verdicts.exists() and verdicts.read_text()
    with review(space) as url:
        address = urlsplit(url)

        def status(path, body=None, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", address.port)
            connection.request("POST" if body else "GET", path.replace("TOKEN", address.query), body, headers)
            return connection.getresponse().status

        assert status("/clip/0?TOKEN") == 200
        assert {
            status(f"{path}?TOKEN") for path in ("/clip/5", "/clip/-1", "/clip/../params.yaml", "/params.yaml")
        } == {404}
        assert {
            status("/"),
            status("/clip/0?token=wrong"),
            status("/item/0", "reject"),
            status("/?TOKEN", Host="example.test"),
        } == {403}
        assert status("/item/0?TOKEN", "reject", Origin="http://example.test") == 403
        assert status("/item/0?TOKEN", "maybe") == 400
    assert before == (verdicts.exists() and verdicts.read_text())


def test_the_blind_study_hides_the_source_and_keeps_a_file_for_each_rater(space, page):
    for rater in ("one", "../two"):
        with review(space, f"--blind {rater}") as url:
            page.goto(url)
            for number in range(1, 7):
                expect(page.locator("#place")).to_have_text(f"{number} of 6")
                page.wait_for_function("() => document.getElementById('clip').videoWidth === 256")
                assert page.inner_text("#about") == ""
                page.keyboard.press("y")
            expect(page.locator("#place")).to_contain_text("last clip")
    assert len(list(space.root.glob("data/study/rater-*.csv"))) == 2
    assert len(json.loads((space.root / "data/study/key.json").read_text())["trials"]) == 6
    assert "generated,true,3,100.0,43.9,100.0" in space.run("gen2balance review --results")
