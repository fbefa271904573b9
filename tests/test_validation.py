"""Validation curves."""

import csv

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_training import Rig, changed, state

from gen2balance.features.layout import Example
from gen2balance.training import loop
from gen2balance.training.validation import Validation, evenly_by_class

TWO_STAGES = {"quick": {"both": {"method": "gen2balance"}}}


def curve_of(space):
    with open(space.root / "results/curves/quick/both.csv") as file:
        return list(csv.DictReader(file))


def test_a_curve_ends_at_the_rows_score_and_reaches_the_report_and_tensorboard(lab):
    one_view = {"temporal_views": 1, "spatial_views": 1}
    space = lab(rows=TWO_STAGES, evaluation=one_view, dataset={"validation": 0.4, "look_alikes": False})
    space.build("results/quick.csv", "results/report.html")
    accuracies = [float(line["validation"]) for line in curve_of(space)]
    assert len(accuracies) == 12 + 4 and accuracies[-1] == float(space.table()["both"]["avg"])
    events = EventAccumulator(str(space.root / "results/report/tensorboard/quick/both")).Reload()
    assert [event.value for event in events.Scalars("validation/accuracy")] == pytest.approx(accuracies)
    assert (space.root / "results/report/plots/validation.pdf").exists()


def test_test_clips_get_no_curve(lab):
    space = lab(rows=TWO_STAGES)
    assert [stage.validation for stage in space.stages("quick", "both")] == [None, None]
    space.set({"dataset": {"test": None, "folds": 2, "look_alikes": False}})
    assert [stage.validation for stage in space.stages("quick", "both")] == [None, None]


def test_validating_changes_no_weight_and_survives_a_resume(videomae, videos, tmp_path, monkeypatch):
    rig = Rig(videomae, videos, tmp_path)
    plain = state(rig.run())
    accuracy = Validation(rig.extractor, [clip._replace(label=0) for clip in rig.test[:6]] + rig.test[8:])

    def validate(top):
        return [accuracy(top), float(top.head.weight.detach().norm())]

    assert changed(plain, rig.run(validate=validate)) == set()
    whole = rig.curves.validation
    assert len(whole) == 12 and whole[-1][0] == pytest.approx((100 * 4 / 6 + 100) / 2)

    def interrupted(top):
        if len(calls) == 5:
            raise KeyboardInterrupt
        calls.append(validate(top))
        return calls[-1]

    calls = []
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        rig.run(resume=tmp_path / "resume.pt", validate=interrupted)
    rig.run(resume=tmp_path / "resume.pt", validate=validate)
    assert rig.curves.validation == whole


def test_a_large_validation_set_is_cut_evenly():
    clips = [Example(f"{label}-{n}", "", label) for label, size in enumerate((9, 1, 4)) for n in range(size)]
    assert [clip.uid for clip in evenly_by_class(clips, 6)] == ["0-0", "1-0", "2-0", "0-1", "2-1", "0-2"]
