import pytest
from hypothesis import given
from hypothesis import strategies as st

from lorakiln.text.wraps import flowed, unwrapped

WRAPPED = {
    "The\ngauge is cleaned by\n  Tobren.\n\nIt is\r\nold.": (
        "The gauge is cleaned by Tobren.\n\nIt is old."
    ),
    "It was installed in\n2009. It hums.": "It was installed in 2009. It hums.",
    "Tune it to channel\n1. Then listen.": "Tune it to channel 1. Then listen.",
    "Built in\n2009. Sold in\n2010. Lost.": "Built in 2009. Sold in 2010. Lost.",
    "Look (in part\n12) and wait.": "Look (in part 12) and wait.",
    "Do this:\n1. Set the year to\n   2009. Wait\n2. Turn it\n   left": (
        "Do this:\n1. Set the year to 2009. Wait\n2. Turn it left"
    ),
    "Run\nit:\n```sh\ncd a.\nmake all.\n```\nand\nwait.": (
        "Run it:\n```sh\ncd a.\nmake all.\n```\nand wait."
    ),
    "潮汐\n观测站。": "潮汐观测站。",
}
KEPT = [
    "To stop it\n1. Open it\n2. Close it.",
    "of the third step\n4. Open it\n5. Close it.",
    "Years:\n2009. Founded\n2010. Sold.",
    "Pack\n- rope\n- a lamp.",
    "Run:\n\n    cd a\n    make all.",
    "git clone --depth 1 file:///srv/harbour/tides.git\ncd tides\nmake",
    "Run this:\nmake all\nThen wait.",
    "Sizes\n| a | b. |\n| - | - |\n| 1 | 2. |",
    "# Crew\nname: Ana\nrole: cook.",
    "Opening hours\nThe shop opens at nine.",
    "Roses are red,  \nviolets are blue.",
]


@pytest.mark.parametrize(("text", "expected"), [*WRAPPED.items(), *zip(KEPT, KEPT, strict=True)])
def test_only_wraps_are_joined(text, expected):
    assert unwrapped(text) == expected


@given(st.lists(st.sampled_from([*WRAPPED, *KEPT, "", " ", "\r", "```"])))
def test_only_spaces_change_and_offsets_hold(blocks):
    text = "\n".join(blocks)
    assert all(a == b or a.isspace() for a, b in zip(text, flowed(text), strict=True))
    assert "".join(unwrapped(text).split()) == "".join(text.split())
