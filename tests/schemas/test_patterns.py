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
    written = ["90", "90s", "1.5m", "1m 30s", "0h1MIN30S", 90]
    assert {to_seconds(each) for each in written} == {90}
    for wrong in ("", "soon", "-5s", "5 parsecs", "1e3", -1, float("nan"), None):
        with pytest.raises(ValueError, match="such as 90s"):
            to_seconds(wrong)
