import pytest
from hypothesis import given
from hypothesis import strategies as st

from lorakiln.text.segments import LABELS, segments

CODE = "To stop it:\n\n```sh\n# Wait. Then stop.\n\nctl stop\n```"
STEPS = "Do this:\n\n1. Open it. Look in.\n2. Run:\n\n   ```sh\n   ctl go\n   ```\n3. Close it."
HEADER = "| a | b |\n| --- | --- |"
ROWS = ["| One. Two. | x |", "| Three | y |"]


@pytest.mark.parametrize(
    ("pieces", "gap"),
    [
        (["The lamp is lit.", "It burns whale oil."], " "),
        (["The lamp is lit.", CODE, "It takes a minute."], "\n\n"),
        ([STEPS, "That is all there is."], "\n\n"),
        (["These are the sizes.", HEADER, *ROWS], "\n"),
        (["The lamp is lit.", "!!! note\n\n    It burns whale oil."], "\n\n"),
    ],
)
def test_a_segment_makes_sense_alone(pieces, gap):
    text = gap.join(pieces)
    assert [each.of(text) for each in segments(text)] == pieces


@given(st.lists(st.sampled_from([CODE, STEPS, HEADER, *ROWS, "It is a lamp.", "```", "- x", ""])))
def test_segments_lose_no_text_and_each_has_a_label(blocks):
    text = "\n".join(blocks * 4)
    found = segments(text)
    assert len(found) <= len(LABELS)
    assert "".join("".join(each.of(text) for each in found).split()) == "".join(text.split())
