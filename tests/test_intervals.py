import intervals
import pytest

from gen2balance.evaluation.accuracy import paired_interval


def test_independent_clips_give_the_textbook_interval():
    """400 differences of 0 or 1: 50 +- 1.96 x 2.5."""
    assert paired_interval("ab" * 200, [[0, 0, 1, 1] * 100]) == pytest.approx((45.1, 54.9), abs=0.1)


def test_copies_within_a_source_add_no_certainty():
    gaps = [1, 0, 0, -1, 1, 1, 0, 0] * 3
    alone = paired_interval("ab" * 12, [gaps])
    assert paired_interval("ab" * 120, [gaps * 10], [str(n % 24) for n in range(240)]) == pytest.approx(alone)


def test_a_gap_of_two_clips_is_not_shown_as_certain():
    """Eight classes. The second row wins a class's only clip, and one of another's two."""
    low, high = paired_interval("abbccddeeffgghh", [[1, 1, *[0] * 13]])
    assert low < 0 < 18.75 < high


def test_rows_that_agree_on_every_clip_may_still_differ_by_three_clips():
    assert paired_interval("ab" * 50, [[0] * 100]) == pytest.approx((-3, 3))


def test_seeds_that_disagree_widen_it():
    assert paired_interval("ab" * 50, [[1] * 100, [0] * 100]) == (-100, 100)


@pytest.mark.parametrize("name", intervals.WORLDS)
def test_the_interval_covers_the_truth(name):
    world = intervals.WORLDS[name]
    found = intervals.simulate(world, trials=400)
    assert found["coverage"] >= 0.92
    assert world.clips[0] < 50 or found["width"] < 1.2
