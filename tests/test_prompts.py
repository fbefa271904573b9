import base64
import io
import json
import threading
import time
from collections import Counter

import av
import mocks
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gen2balance.config import Prompts
from gen2balance.errors import UserError
from gen2balance.jobs.write_prompts import ClassPrompts, WritePrompts
from gen2balance.prompts import axes, compose, corrections, hosted, registry
from gen2balance.prompts.log import PromptLog
from gen2balance.prompts.writer import Profile
from gen2balance.store import Store

WRITERS = pytest.mark.parametrize("writer", ["gemini", "openai"])
BLOCKED = 200, {"promptFeedback": {"blockReason": "SAFETY"}}


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(hosted, "time", fake := Clock())
    return fake


@pytest.fixture
def write(tmp_path, server, clock):
    def run(writer, counts, exemplars=None, **overrides):
        options = {"tier": "diversity", "base_url": server.url, "concurrency": 1, "send_videos": True} | overrides
        settings = Prompts(writer=writer, **options)
        shown = exemplars if exemplars and settings.tier == "exemplars" else {}
        classes = [ClassPrompts(name, name, count, shown, None) for name, count in counts.items()]
        WritePrompts("set", settings, None, classes).run(Store(tmp_path))

    run.prompt_log = lambda name: PromptLog(Store(tmp_path), "set", name)
    return run


def error(status, message="no", details=(), headers=None, status_name=None, **fields):
    fields |= {"status": status_name} if status_name else {}
    return status, {"error": {"code": status, "message": message, "details": list(details), **fields}}, headers or {}


@WRITERS
def test_prompts_append_and_record_who_answered(write, server, writer):
    write(writer, {"run": 30})
    first = write.prompt_log("run").prompts()
    write(writer, {"run": 34}, model="another")
    write(writer, {"run": 10})
    assert (
        write.prompt_log("run").prompts()[:30] == first
        and len(write.prompt_log("run")) == 34
        and len(server.requests) == 3
    )
    assert {(r["model"], r["input_tokens"], r["output_tokens"]) for r in write.prompt_log("run").replies()} == {
        (mocks.MODEL, 11, 7)
    }
    assert "covering 100%" in compose.summary([write.prompt_log("run")])


@WRITERS
def test_a_429_waits_as_told(write, server, clock, writer):
    times = []
    busy = error(429, details=[{"retryDelay": "53s"}], headers={"Retry-After": "53"})
    server.script = lambda *_: times.append(clock.now) or (busy if len(times) == 1 else None)
    write(writer, {"run": 2})
    assert len(write.prompt_log("run")) == 2 and times[1] - times[0] == pytest.approx(53)


@WRITERS
@pytest.mark.parametrize(("status", "advice"), [(429, "requests_per_minute"), (503, "Try later")])
def test_an_endless_rate_limit_or_overload_ends(write, server, clock, writer, status, advice):
    server.script = lambda *_: error(status)
    with pytest.raises(UserError, match=advice):
        write(writer, {"run": 2})
    assert clock.now == pytest.approx(hosted.PATIENCE_SECONDS, abs=hosted.LONGEST_BACKOFF)


@WRITERS
def test_two_minutes_of_503_are_waited_out(write, server, clock, writer):
    server.script = lambda *_: error(503, "The model is overloaded.") if clock.now < 120 else None
    write(writer, {"run": 2, "walk": 2})
    assert len(write.prompt_log("run")) == len(write.prompt_log("walk")) == 2 and len(server.requests) < 12


@pytest.mark.parametrize(
    ("writer", "reply"),
    [
        ("gemini", error(400, "User location is not supported for the API use.", status_name="FAILED_PRECONDITION")),
        ("gemini", error(400, "Please set up a paid plan.", status_name="FAILED_PRECONDITION")),
        ("gemini", error(403, "This API method requires billing to be enabled.")),
        ("gemini", error(429, "Your prepayment credits are depleted.")),
        ("openai", error(403, "Country, region, or territory not supported")),
        ("openai", error(429, "Your account is not active.", code="billing_not_active")),
        ("openai", error(402, "Payment required")),
    ],
)
def test_a_billing_or_region_error_stops_at_once(write, server, writer, reply):
    server.script = lambda *_: reply
    with pytest.raises(UserError, match="does not serve this account or this region"):
        write(writer, {"run": 2, "walk": 2})
    assert len(server.requests) == 1


def test_openai_is_asked_for_strict_schemas(write, server):
    write("openai", {"run": 2}, tier="profile")
    assert [request["response_format"]["json_schema"]["strict"] for request in server.requests] == [True, True]


@WRITERS
@pytest.mark.parametrize(("clips", "shown"), [(7, "56"), (3, "12")])
def test_other_exemplars_are_tried_after_a_block(write, server, videos, writer, clips, shown):
    blocked = BLOCKED if writer == "gemini" else error(400, code="content_policy_violation")
    server.script = lambda *_: blocked if len(server.requests) == 1 else None
    write(writer, {"run": 1}, {str(n): str(videos / "train/waving/0.mp4") for n in range(clips)}, tier="exemplars")
    assert json.loads(write.prompt_log("run").profile_path.read_text())["exemplars"] == list(shown)


@pytest.mark.parametrize("overload_seconds", [0, pytest.param(120, marks=pytest.mark.slow)])
def test_an_overload_and_a_blocked_class_leave_every_other_class_its_clips(lab, server, overload_seconds):
    """The blocked class is the one that the canary would have taken."""
    space = lab(B=6, prompts={"writer": "gemini", "base_url": server.url, "send_videos": True}).with_flaky_generator()
    times = []

    def script(path, body):
        times.append(time.monotonic())
        if times[-1] - times[0] < overload_seconds:
            return error(503, "The model is overloaded.")
        return BLOCKED if "kick" in json.dumps(body) else None

    server.script = script
    complaints = space.fails("snakemake clips").partition("why jobs failed:")[2]
    assert "kick" in complaints and "the request was blocked (SAFETY)" in complaints and "waving" not in complaints
    assert Counter(name.split("/")[2] for name in space.clips()) == {"running": 1, "waving": 4}
    assert "was blocked" in space.fails("snakemake prompts")


def test_requests_keep_to_the_rate_limit(write, clock):
    write("gemini", {"run": 100}, requests_per_minute=2)
    assert clock.now == pytest.approx(90)


@WRITERS
def test_a_spent_quota_stops_the_run_which_resumes_without_repeating(write, server, writer):
    daily = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}, {"retryDelay": "1s"}]
    spent = error(429, details=daily, **({"code": "insufficient_quota"} if writer == "openai" else {}))
    server.script = lambda *_: spent if len(server.requests) == 3 else None
    with pytest.raises(UserError, match="used up"):
        write(writer, {"run": 60, "walk": 5}, tier="profile")
    assert len(server.requests) == 3
    write(writer, {"run": 60, "walk": 5}, tier="profile")
    answered = [json.dumps(request) for n, request in enumerate(server.requests, 1) if n != 3]
    assert len(answered) == len(set(answered)) == 6


@WRITERS
def test_a_404_names_the_setting_and_is_not_retried(write, server, writer):
    server.script = lambda *_: error(404)
    with pytest.raises(UserError, match=r"prompts\.model"):
        write(writer, {"run": 2, "walk": 2})
    assert len(server.requests) == 1


@WRITERS
@pytest.mark.parametrize(
    "reply",
    [
        lambda path: BLOCKED,
        lambda path: mocks.answer(path, None),
        lambda path: mocks.answer(path, None, finished=False),
        lambda path: mocks.answer(path, '{"prompts": ["a cat", "a d', finished=False),
        lambda path: mocks.answer(path, '{"prompts": ["a cat", "a dog"]}', finished=False),
        lambda path: mocks.answer(path, '{"prompts": ["only one"]}'),
        lambda path: mocks.answer(path, '{"prompts": ["a cat", " "]}'),
        lambda path: mocks.answer(path, '{"captions": 3}'),
    ],
)
def test_a_bad_reply_is_retried_a_few_times_and_its_class_named_while_others_finish(write, server, writer, reply):
    server.script = lambda path, body: reply(path) if "blocked" in json.dumps(body) else None
    with pytest.raises(UserError, match="- blocked: "):
        write(writer, {"blocked": 2, "walk": 2})
    assert not write.prompt_log("blocked").folder.exists() and len(write.prompt_log("walk")) == 2
    assert len(server.requests) == registry.ATTEMPTS + 1


@WRITERS
def test_a_silent_server_times_out(write, server, writer):
    release = threading.Event()
    server.script = lambda *_: release.wait(30) and None
    with pytest.raises(UserError, match=r"prompts\.timeout"):
        write(writer, {"run": 2}, timeout=0.2)
    release.set()
    assert not len(write.prompt_log("run"))


@WRITERS
def test_a_key_that_a_server_echoes_is_not_shown(write, server, writer):
    server.script = lambda *_: error(401, f"Incorrect key {mocks.KEY}")
    with pytest.raises(UserError, match=r"Incorrect key \[key\]"):
        write(writer, {"run": 2})


def test_vertex(write, server, monkeypatch):
    paths = []
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "true")
    server.script = lambda path, body: paths.append(path)
    write("gemini", {"run": 2})
    assert len(write.prompt_log("run")) == 2 and "publishers/google/models/gemini" in paths[0]


@WRITERS
@pytest.mark.parametrize("tier", ["naive", "diversity", "profile", "exemplars"])
def test_what_each_tier_sends(write, server, videos, writer, tier):
    write(writer, {"waving": 3}, {path.name: str(path) for path in (videos / "train/waving").iterdir()}, tier=tier)
    sent = [json.dumps(request) for request in server.requests]
    pictures = [text.count("inlineData") + text.count("data:image/jpeg") // 8 for text in sent]
    assert pictures == {"naive": [], "diversity": [0], "profile": [0, 0], "exemplars": [2, 0]}[tier]
    if tier in ("profile", "exemplars"):
        assert write.prompt_log("waving").profile().definition in sent[1]
    assert len({prompt["text"] for prompt in write.prompt_log("waving").prompts()}) == (1 if tier == "naive" else 3)


def test_only_training_videos_are_sent_and_only_with_leave(lab, server):
    space = lab(prompts={"writer": "gemini", "base_url": server.url}, B=6)
    assert "prompts.send_videos" in space.fails("snakemake prompts") and not server.requests
    space.set({"prompts.send_videos": True})
    space.run("snakemake prompts")
    manifest = space.experiments().workspace.manifest
    for prompt_log in space.store.glob("prompts/*/*/profile.json"):
        record = json.loads(prompt_log.read_text())
        assert set(record["exemplars"]) == {
            clip.sha256 for clip in manifest.split("train") if clip.label == record["class"]
        }
    from gen2balance.prompts.gemini import _small_copy

    blobs = [
        part["inlineData"]["data"]
        for r in server.requests
        for part in r["contents"][0]["parts"]
        if "inlineData" in part
    ]
    assert {base64.urlsafe_b64decode(blob) for blob in blobs} == {
        _small_copy(path) for path in space.videos.glob("train/*/*")
    }
    assert len(av.open(io.BytesIO(base64.urlsafe_b64decode(blobs[0]))).streams) == 1
    assert not space.run(f"grep -rl {mocks.KEY} .", status=1)


def test_near_duplicates_are_dropped_and_their_briefs_asked_again(write, server):
    long = " ".join(f"word{n}" for n in range(25))
    first = json.dumps({"prompts": [long, f"{long} again", "something else"]})
    server.script = lambda path, body: mocks.answer(path, first) if len(server.requests) == 1 else None
    write("gemini", {"run": 3})
    assert [prompt["number"] for prompt in write.prompt_log("run").prompts()] == [0, 2, 1]


@given(st.text(max_size=5), st.integers(1, 90))
def test_every_prefix_is_balanced_on_all_nine_axes(name, count):
    covered = axes.coverage(axes.brief(name, n) for n in range(count))
    assert len(covered) == 9 and all(max(axis.values()) - min(axis.values()) <= 1 for axis in covered.values())


def test_only_a_change_of_meaning_corrects_a_profile(tmp_path):
    path = tmp_path / "run.yaml"
    corrections.offer(
        Profile(definition="People: running. " * 12, must_see=["caf\u00e9", "no"], must_not_see=[]), None, path
    )
    path.write_text(path.read_text().replace("\u00e9", "e\u0301"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"  \r\n\r\n"))
    assert corrections.read(path) is None
    path.write_text(path.read_text().replace("must_not_see: []", "must_not_see: robots"))
    assert corrections.read(path).must_not_see == ["robots"]
    path.write_text(path.read_text().replace("must_see", "mustsee"))
    with pytest.raises(UserError, match="mustsee"):
        corrections.read(path)


@pytest.mark.data
def test_the_local_writer_with_real_weights(data, tmp_path):
    import torch

    torch.manual_seed(0)
    settings, store = (
        Prompts(writer="local", model="HuggingFaceTB/SmolVLM2-256M-Video-Instruct", concurrency=1),
        Store(tmp_path),
    )
    clips = {
        name: {path.name: str(path) for path in (data / "ucf10/train" / name).iterdir()}
        for name in ("Biking", "Drumming")
    }
    compose.compose(
        settings,
        registry.WRITERS[settings.writer].open(settings, store),
        [compose.Order(n, PromptLog(store, "s", n), 2, clips[n]) for n in clips],
    )
    for name in clips:
        prompt_log = PromptLog(store, "s", name)
        print(prompt_log.profile(), prompt_log.prompts())
        assert len(prompt_log.profile().definition.split()) > 5 and prompt_log.replies()[0]["input_tokens"] > 2 * 4 * 64
        assert len({p["text"] for p in prompt_log.prompts()}) == 2 and all(
            name.lower() in p["text"] for p in prompt_log.prompts()
        )
