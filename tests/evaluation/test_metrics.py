import random

import pytest

from lorakiln.evaluation.metrics import Scores, score
from lorakiln.evaluation.statistics import difference, estimate, ratio


@pytest.mark.parametrize(
    ("answer", "golds", "expected"),
    [
        ("The Teme.", ["teme"], Scores(True, 1, True)),
        ("it crosses the Teme", ["Teme"], Scores(False, 0.5, True)),
        ("Mara", ["Ivo", "Mara Voss"], Scores(False, 2 / 3, False)),
        ("1962", ["196"], Scores(False, 0, False)),
        ("3,400", ["3400"], Scores(True, 1, True)),
        ("no no no", ["no"], Scores(False, 0.5, True)),
        ("\u201cWren\u201d", ["Wren"], Scores(True, 1, True)),
        ("\u662f\u5317\u4eac", ["\u5317\u4eac"], Scores(False, 0.8, True)),
        ("", ["A"], Scores(False, 0, False)),
        ("the", ["A"], Scores(False, 0, False)),
        ("Teme", [], Scores(False, 0, False)),
        ("A.", ["A"], Scores(True, 1, True)),
    ],
)
def test_an_answer_is_marked_against_its_best_gold(answer, golds, expected):
    assert score(answer, golds) == expected


def test_an_interval_is_as_wide_as_theory_says_and_the_same_each_time():
    found = estimate([100] * 200 + [0] * 200)
    assert (found.mean, found.low, found.high) == pytest.approx((50, 45.1, 54.9), abs=0.4)
    assert found == estimate([100] * 200 + [0] * 200)


def test_pairing_finds_a_small_gain_under_large_differences_between_questions():
    baseline = random.Random(0).choices(range(90), k=40)
    better = [value + 2 + n % 3 for n, value in enumerate(baseline)]
    assert estimate(better).low < estimate(baseline).mean
    gain = difference(better, baseline)
    assert 2 < gain.low < gain.mean < gain.high < 4
    assert gain.p_value < 0.001


def test_the_p_value_is_the_sign_tests_on_right_and_wrong():
    ours, theirs = [1] * 7 + [0] + [1] * 20, [0] * 7 + [1] + [1] * 20
    assert difference(ours, theirs).p_value == pytest.approx(18 / 256, abs=0.012)
    assert difference(ours, ours).p_value == 1


def test_a_ratio_is_paired_and_needs_a_baseline():
    found = ratio([0, 2, 40], [0, 1, 20])
    assert (found.mean, found.low, found.high) == (2, 2, 2)
    assert ratio([1, 2], [0, 0]) is None
