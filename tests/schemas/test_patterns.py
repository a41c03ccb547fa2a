from datetime import timedelta

import pytest

from lorakiln.schemas.durations import to_seconds
from lorakiln.schemas.patterns import matches


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("*.md", ["a.md", "deep/B.MD"], ["a.mdx"]),
        ("drafts", ["drafts/a.md", "x/drafts/y/a.md"], ["drafts.md", "old-drafts/a.md"]),
        ("./news/", ["news/a.md"], ["newsletter.md"]),
        ("/a.md", ["a.md"], ["deep/a.md"]),
        ("docs/**/*.md", ["docs/a.md", "docs/x/y/a.md"], ["other/docs/a.md"]),
        ("**/index.md", ["index.md", "x/index.md"], ["reindex.md"]),
    ],
)
def test_a_pattern_matches_as_people_expect(pattern, matched, unmatched):
    assert [path for path in matched + unmatched if matches(path, [pattern])] == matched


def test_durations_are_read_as_people_write_them():
    written = ["90", "90s", "1.5m", "1m 30s", "0h1MIN30S", " 90 s ", "90.000", "90000ms", 90]
    written += ["1 minute, 30 seconds", timedelta(seconds=90)]
    assert {to_seconds(each) for each in written} == {90}
    shown = {"0": 0, "0s": 0, "0.05s": 0.05, "1h30m": 5400, "26h": 93_600, "7d": 604_800}
    assert {each: to_seconds(each) for each in shown} == shown
    for wrong in ("", "soon", "-5s", "5 parsecs", "inf", -1, float("inf"), float("nan"), None):
        with pytest.raises(ValueError, match="such as 90s"):
            to_seconds(wrong)
