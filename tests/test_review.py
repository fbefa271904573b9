"""The review page and the blind study."""

import http.client
import json
import re
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import random_models
from chromium import MARKUP, open_page
from playwright.sync_api import expect
from support import AWKWARD_NAME, Lab, draw_clip, wait_for

from gen2balance import cli, video
from gen2balance.commands import study as study_command
from gen2balance.errors import UserError
from gen2balance.evaluation import study
from gen2balance.prompts.writer import Profile
from gen2balance.report import playback
from gen2balance.report.review import Review
from gen2balance.report.worklist import ClassGuide, Item, Worklist
from gen2balance.workspace.folder import Workspace

pytestmark = pytest.mark.xdist_group("review")
browser = pytest.mark.browser
CLIPS = 14


@pytest.fixture(scope="module")
def chromium():
    with open_page() as page:
        yield page


@pytest.fixture
def page(chromium):
    chromium.set_viewport_size({"width": 1400, "height": 1000})
    yield chromium
    chromium.unroute_all()
    chromium.goto("about:blank")


@pytest.fixture
def serve(tmp_path):
    """Starts a server of 14 clips in two classes. Its `saved` is every verdict that it was given, in order."""
    servers = []

    def start(*, blind=False, broken=()):
        path = str(draw_clip(tmp_path / "a/b/clip.mp4"))
        (tmp_path / "broken.mp4").write_text("no video")
        labels = ("waving", AWKWARD_NAME)
        items = [
            Item(str(n), str(tmp_path / "broken.mp4") if n in broken else path, labels[n % 2], is_stored=not blind)
            for n in range(CLIPS)
        ]
        profile = Profile(definition=MARKUP, must_see=["an arm"], must_not_see=[])
        guides = [] if blind else [ClassGuide(name, lambda: profile, [path, path]) for name in labels]
        saved = []
        worklist = Worklist(items, guides, {}, lambda said: saved.extend(said.items()), tmp_path / "place.json")
        servers.append(Review(0, worklist, "secret"))
        servers[-1].saved = saved
        threading.Thread(target=servers[-1].serve_forever, args=[0.02], daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def press(page, key, place):
    """Judges the clip at a place, once it has been seen."""
    expect(page.locator("#place")).to_have_text(re.compile(f"^{place} of"))
    expect(page.locator(".current button.reject")).to_be_enabled(timeout=30_000)
    page.keyboard.press(key)


@browser
def test_a_failed_turn_leaves_the_verdict_on_the_clip_that_is_on_screen(serve, page):
    server = serve(blind=True)
    page.goto(server.url)
    expect(page.locator(".current button.reject")).to_be_enabled()
    page.route("**/list/**", lambda route: route.abort(), times=1)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#fault")).to_contain_text("does not answer")
    press(page, "n", 1)
    expect(page.locator("#place")).to_have_text("2 of 14")
    assert server.saved == [("0", "reject")]
    page.route("**/verdicts*", lambda route: route.abort(), times=1)
    press(page, "y", 2)
    expect(page.locator("#fault")).to_contain_text("Not saved")
    press(page, "n", 2)
    expect(page.locator("#place")).to_have_text("3 of 14")
    assert server.saved == [("0", "reject"), ("1", "reject")]


@browser
@pytest.mark.parametrize("blind", [False, True])
def test_a_double_click_or_a_space_judges_no_other_clip(serve, page, blind):
    server = serve(blind=blind)
    page.goto(server.url)
    page.locator(".current button.reject").dblclick(delay=50)
    expect(page.locator("#tally")).to_contain_text("13 left")
    expect(page.locator(".current button.reject")).to_be_enabled()
    page.keyboard.press("Space")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#place")).to_have_text("3 of 14" if blind else "2 of 14")
    assert server.saved == [("0", "reject")]


@browser
def test_a_clip_that_does_not_load_says_so_and_cannot_be_accepted(serve, page):
    server = serve(broken=[0])
    page.route("**/clip/1?*", lambda route: route.abort(), times=1)
    page.goto(server.url)
    press(page, "y", 1)
    expect(page.locator("#fault")).to_contain_text("has not played")
    expect(page.locator("#tiles .trouble:visible")).to_contain_text(["not a readable video", "does not answer"])
    expect(page.locator("#tiles button.accept:enabled")).to_have_count(10)
    page.keyboard.press("a")
    expect(page.locator("#tally")).to_have_text("10 accepted, 0 rejected, 4 left")
    assert {name for name, _ in server.saved} == set(map(str, range(2, 12)))
    press(page, "n", 1)
    expect(page.locator(".current button.reject")).to_be_disabled()
    page.click(".current .retry")
    press(page, "y", 2)
    expect(page.locator("#tally")).to_have_text("11 accepted, 1 rejected, 2 left")


@browser
def test_the_grid_has_undo_a_choice_of_class_and_an_end(serve, page):
    server = serve()
    page.goto(server.url)
    press(page, "y", 1)
    press(page, "n", 2)
    expect(page.locator("#tally")).to_contain_text("12 left")
    page.keyboard.press("u")
    expect(page.locator("#tally")).to_have_text("1 accepted, 0 rejected, 13 left")
    assert server.saved == [("0", "accept"), ("1", "reject"), ("1", "none")]
    expect(page.locator("#place")).to_have_text("2 of 14")
    page.select_option("#group", index=2)
    expect(page.locator("#tiles h2")).to_have_text([AWKWARD_NAME] * 7)
    expect(page.locator("#definition")).to_have_text(MARKUP)
    page.wait_for_function("() => [...document.querySelectorAll('#real video')].filter(v => v.videoWidth).length == 2")
    expect(page.locator("#tiles button.accept:enabled")).to_have_count(7)
    page.keyboard.press("n")
    page.keyboard.press("a")
    expect(page.locator("#end")).to_contain_text("All 7 clips are judged")
    expect(page.locator("#tally")).to_have_text("6 accepted, 1 rejected, 0 left")
    page.keyboard.press("u")
    expect(page.locator("#tally")).to_have_text("0 accepted, 1 rejected, 6 left")

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator("#tiles button.accept").last).to_be_disabled()


def test_the_server_serves_only_its_clips_and_obeys_only_its_page(serve):
    server = serve()

    def status(path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        connection.request("POST" if body else "GET", path.replace("TOKEN", "token=secret"), body, headers)
        return connection.getresponse().status

    reject = '{"0": "reject"}'
    assert status("/clip/0?TOKEN") == status("/real/1/1?TOKEN") == 200
    absent = ("/clip/14", "/clip/-1", "/clip/../params.yaml", "/params.yaml", "/real/2/0", "/list/3/0", "/class/2")
    assert {status(f"{path}?TOKEN") for path in absent} == {404}
    assert status("/") == status("/clip/0?token=wrong") == status("/verdicts", reject) == 403
    assert status("/?TOKEN", Host="example.test") == 403
    assert status("/verdicts?TOKEN", reject, Origin="http://example.test") == 403
    assert {status("/verdicts?TOKEN", body) for body in ('{"0": "maybe"}', '{"-1": "reject"}', "[]", "x")} == {400}
    assert status("/verdicts?TOKEN&listing=earlier", reject) == 409
    assert not server.saved


@pytest.mark.parametrize("seconds", [6, 30])
@pytest.mark.parametrize("convert", [playback.small_copy, playback.disguised])
def test_a_clip_is_shown_from_end_to_end_and_edge_to_edge(tmp_path, convert, seconds):
    frames = np.zeros((2 * seconds, 36, 64, 3), np.uint8)
    frames[:2, :, :8] = frames[-2:, :, -8:] = 255
    video.write(tmp_path / "jump.mp4", frames, 2)
    (tmp_path / "shown.mp4").write_bytes(convert(str(tmp_path / "jump.mp4"), fps=2))
    shown = video.scan(tmp_path / "shown.mp4")
    first, last = shown.read([0, len(shown) - 1])
    assert first[:, :4].mean() > 200 and last[:, -4:].mean() > 200
    assert len(shown) / 2 == pytest.approx(min(seconds, playback.LONGEST), abs=1)


def test_agreement_has_the_worked_value():
    """Of 20 answers 6 are yes, and the raters differ on 4 of the 10 clips."""
    raters = [
        {str(n): "accept" if said == "1" else "reject" for n, said in enumerate(answers)}
        for answers in ("0100000010", "1110010000")
    ]
    assert study.agreement(raters) == pytest.approx((0.6, 1 - 19 * 4 / (14 * 6)))
    assert study.agreement(raters[:1]) is None


def test_a_study_keeps_its_size_and_its_own_answers(lab, monkeypatch, capsys):
    space = lab()
    space.build("clips")
    monkeypatch.chdir(space.root)

    def rate(rater, count=None, verdicts=()):
        experiments = space.experiments()
        made = experiments.selector.fill(experiments.settings)
        worklist, _ = study_command.worklist(experiments, made, count, rater, space.root / "place")
        numbers = {item.name: number for number, item in enumerate(worklist.items)}
        if verdicts:
            worklist.judge({numbers[str(trial)]: verdict for trial, verdict in enumerate(verdicts)})
        return worklist

    def results():
        capsys.readouterr()
        study_command.print_results(Workspace(space.root))
        return capsys.readouterr()

    assert len(rate("ann", 2).items) == 2
    assert len(rate("ann", 4, ["accept"] * 4).items) == 4
    with pytest.raises(UserError, match="--clips 6 cannot apply"):
        rate("bo", 6)
    rate("bo", None, ["reject"])
    table, notes = results()
    assert table.startswith("source,label,clips,accepted,low,high,ties") and re.search(r",2,50.0,.*,1\n", table)
    assert "ann (4 of 4 clips), bo (1 of 4 clips, unfinished)" in notes and "count as no" in notes

    key = space.root / "data/study/key.json"
    trials = json.loads(key.read_text())["trials"]
    key.unlink()
    assert not rate("ann", 4).said and results().out == "No trial has been answered yet.\n"
    assert len(list(space.root.glob("data/study/earlier/rater-*.csv"))) == 2

    key.write_text(json.dumps({"format": 1, "trials": trials}))
    (space.root / "data/study/rater-old.csv").write_text("trial,verdict\n3,accept\n")
    rate("old", None, ["accept"])
    assert "old (2 of 4 clips" in results().err


@pytest.mark.parametrize("options", [["--blind", ""], ["--blind", " "], ["--clips", "9"]])
def test_a_study_needs_a_rater(options, capsys):
    assert cli.main(["review", *options]) == 2 and "--blind" in capsys.readouterr().err


@pytest.fixture(scope="module")
def space(tmp_path_factory, videos, videomae):
    folder = tmp_path_factory.mktemp("review")
    random_models.backbone("dinov2", folder / "dino")
    lab = Lab.create(folder / "w", videos, videomae, {"scoring.image_model": str(folder / "dino")})
    lab.build("scores")
    return lab


@contextmanager
def review(space, options="--port 0"):
    log = space.root.with_suffix(".log")
    log.write_text("")
    with space.background(f"exec gen2balance review {options}"):
        yield wait_for(lambda: re.search(r"Open (\S+)", log.read_text()))[1]


@browser
def test_the_page_and_its_place_survive_a_killed_server_and_training_honours_the_verdicts(space, page):
    with review(space) as url:
        page.goto(url)
        for place, key in enumerate("nyy", 1):
            press(page, key, place)
        expect(page.locator("#tally")).to_contain_text("2 left")
        about = page.locator("#tiles figcaption").all_text_contents()
    qualities = [float(re.search(r"Quality (\d\.\d+)", text)[1]) for text in about]
    assert qualities == sorted(qualities)
    press(page, "y", 4)
    expect(page.locator("#fault")).to_contain_text("Not saved")
    with review(space, f"--port {re.search(r':([0-9]+)/', url)[1]}") as again:
        assert again == url
        press(page, "y", 4)
        expect(page.locator("#tally")).to_contain_text("1 left")
        with page.expect_response("**/place/0/3?*"):
            page.keyboard.press("ArrowLeft")
    with review(space) as url:
        page.goto(url)
        expect(page.locator("#place")).to_have_text("4 of 5")
        expect(page.locator("#tally")).to_have_text("3 accepted, 1 rejected, 1 left")
    (stage,) = space.stages("quick", "filled")
    paths = [example.path for example in space.examples(stage) if example.generated]
    assert len(paths) == 4 and not any(re.search(r"\((\S+)\)$", about[0])[1] in path for path in paths)
    space.set({"filter.refill": 0.3})
    assert space.json("gen2balance plan --json")["clips_missing"] == 2
    space.set({"filter.refill": 0})


@browser
def test_the_blind_study_hides_the_source_and_has_an_end(space, page):
    for rater in ("one", "../two"):
        with review(space, f"--port 0 --blind {rater}") as url:
            page.goto(url)
            for place in range(1, 7):
                expect(page.locator("#place")).to_have_text(f"{place} of 6")
                expect(page.locator("#tiles video")).to_have_js_property("videoWidth", 384)
                assert page.inner_text("#tiles figcaption") == ""
                press(page, "y", place)
            expect(page.locator("#end")).to_contain_text("finished the study")
    assert len(list(space.root.glob("data/study/rater-*.csv"))) == 2
    assert "generated,true,3,100.0,43.9,100.0,0" in space.run("gen2balance review --results")
