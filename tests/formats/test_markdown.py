import pytest

from lorakiln.corpus.chunking import passages
from lorakiln.corpus.readers import read_file
from lorakiln.corpus.sources import lone_file
from lorakiln.schemas.config import Chunking, Reading
from tests.corpora import sentences, write

PICTURE = "data:image/png;base64," + "Ab1+/x" * 3000


def document(folder, text):
    write(folder, {"page.md": text})
    (found,) = read_file(lone_file(str(folder / "page.md")), Reading())
    return found


def cut(folder, text, method="structure", words=100):
    found = passages(document(folder, text), Chunking(method=method, words=words))
    return [(each.title, each.text) for each in found]


def texts(*given, **options):
    return [text for _, text in cut(*given, **options)]


@pytest.mark.parametrize("method", ["content", "structure", "none"])
@pytest.mark.parametrize(
    ("written", "seen"),
    [
        (f"Turn it.\n\n![the wheel]({PICTURE})\n\nStop.", "Turn it.\n\nthe wheel\n\nStop."),
        (f"Turn it.\n\n[image1]: <{PICTURE}>", "Turn it."),
        ("Pay 18 <!-- was 15 --> crowns.", "Pay 18 crowns."),
        ("One.\n\n<!--\n# Old\n\n```\nrm -r\n```\n-->\n\nTwo.", "One.\n\nTwo."),
        ("One.\n\n[//]: # (ask Ida)\n\nTwo.", "One.\n\nTwo."),
        ("Pay ~~15~~18 crowns, ~~soon~~ now.", "Pay 18 crowns, now."),
        ("Pay <del>15</del> 18 <s>or 19</s> crowns.", "Pay 18 crowns."),
        ('Pay <span style="display: none">15</span>18.', "Pay 18."),
    ],
)
def test_what_the_page_does_not_show_is_left_out(tmp_path, method, written, seen):
    assert texts(tmp_path, written, method) == [seen]


@pytest.mark.parametrize(
    "text",
    [
        "Write `<!-- a note -->` or ``[a](b) ` ~~c~~``.",
        "Like so:\n\n```html\n<!-- a note -->\n[a](b)\n```",
        "Like so:\n\n    rows[0](x) <!-- a note -->",
        "A comment opens with <!-- and so on.\n\nThen a --> b.",
        "Run cp <source> <name>, with ~/a and ~/b. See <https://example.org> and [1].",
        "- [x] Done\n- [ ] Not yet[^1]\n\n[^1]: Soon.",
        "Type `a\\-b &amp; c`, or ``x\\.y``.\n\n```\nsed 's/\\./&lt;/'\n```",
        '1. Type:\n\n       echo \\"&amp;\\" rows[0](x)\n\n       # \\$HOME',
        "<pre>\ngrep 'a\\.b'\\\n\n  \\*\n</pre>",
        "Open \\\\depot\\maps or C:\\Users\\ida\\.config, and match \\d+\\.\\d+.",
        "Run kiln \\\n  --hot",
        "So $a\\_b \\, c$ and $$\\{ x \\\\ y \\}$$ hold.",
        "R&D, a?b=1&copy=2 and &nosuch; are **bold**, _slanted_ and <https://e.org/a\\_b>.",
        "| Sign | Use |\n| - | - |\n| a \\| b | `c \\| d` |",
        "---\nA rule: and then\nsome ordinary text: here\nand more\n---\nThe end.",
    ],
)
def test_code_and_what_only_resembles_markup_stay(tmp_path, text):
    assert texts(tmp_path, text) == [text]


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ('Use [`uv pin`](../cli.md#uv-python-pin "Pin") here.', "Use `uv pin` here."),
        ("See [the\nmap](https://example.org/a_(b)){ .new }.", "See the\nmap."),
        ("See [the map][m] and [m].\n\n[m]: https://example.org", "See the map and m."),
        ("[![Passing](b.svg)](ci.html) | ![Yes](tick.png)", "Passing | Yes"),
        (
            'It is <b>10<sup>5</sup></b>. <img src="n.png" alt="No">',
            "It is 10^5. No",
        ),
        ("See [the\nmap].\n\n[The map]:\n  file:///map.png", "See the\nmap."),
        ("- A\n\n    !!! note\n\n        See [it](b).", "- A\n\n    !!! note\n\n        See it."),
        ("Text.\n\n## Oars {#oars}\nRow.", "Text.\n\n## Oars\nRow."),
    ],
)
def test_only_the_new_method_drops_link_targets_and_anchors(tmp_path, written, seen):
    assert texts(tmp_path, written) == [seen]
    assert texts(tmp_path, written, "content") == [written]


@pytest.mark.parametrize("method", ["content", "structure", "none"])
@pytest.mark.parametrize(
    ("written", "seen"),
    [
        (r"Run stop\-kiln \(as root\)\. Set max\_heat\.", "Run stop-kiln (as root). Set max_heat."),
        (r"It costs $0\.10, or $2\.50 in C:\\Kiln\.", r"It costs $0.10, or $2.50 in C:\Kiln."),
        ("Salt &amp; ash:&nbsp;&lt;5&#160;&deg;C&#x21; &amp;lt;", "Salt & ash: <5 °C! &lt;"),
        ("Glaze&shy;shop\\\nopen", "Glazeshop\nopen"),
        ('Fire<a name="fire"></a> it.\n<a id="b"/>\n<span id="c"></span>Wait.', "Fire it.\nWait."),
        (r"Not \[yet](quite), \<b>so\</b> \| no", "Not [yet](quite), <b>so</b> | no"),
        (
            "A | B\n-|-\n1\\.5 ` | a&#124;b \\| c\n` | 2\\.",
            "A | B\n-|-\n1.5 ` | a\\|b \\| c\n` | 2.",
        ),
        ("- Fire\nslowly\\.\n\n    Wait\\.", "- Fire\nslowly.\n\n    Wait."),
        ("- A tick ` here\\.\n- And ` here\\.", "- A tick ` here.\n- And ` here."),
        ("Count:\n\n\\# of firings\n\\---", "Count:\n\n# of firings\n---"),
    ],
)
def test_escapes_entities_and_anchors_read_as_on_the_page(tmp_path, method, written, seen):
    assert texts(tmp_path, written, method) == [seen]


def test_an_escaped_heading_or_fence_starts_none(tmp_path):
    body = " ".join(sentences(3))
    text = f"# Kiln\\-2\n\n\\# of firings\n\n\\`\\`\\`\n\n{body}\n\n# Shed\n\n{body}"
    found = cut(tmp_path, text, words=20)
    assert {title for title, _ in found} == {"Kiln-2", "Shed"}
    assert found[0][1].startswith("# of firings")


def test_a_table_written_in_html_is_decoded_once(tmp_path):
    table = r"<table><tr><th>Write<th>For<tr><td>&amp;lt;<td>a\.b [c](d)</table>"
    assert texts(tmp_path, table) == ["| Write | For |\n| &lt; | a\\.b c |"]


@pytest.mark.parametrize(
    "top",
    [
        "---\ntitle: Boats: a guide\nteam: hr\ntags:\n- a\n- b\n---",
        '---\ntitle: "Boats: a guide\nteam: hr\ntags: [a, b\n---',
        "---\n# note\ntitle: 'Boats: a guide'\nteam:\thr\ntags:\n\t- a\n\t- b\n---",
        '+++\ntitle = "Boats: a guide"\nteam = "hr"\ntags = [\n"a", "b"\n]\n+++',
        '+++\ntitle = Boats: a guide\nteam = "hr"\ntags = ["a", "b"]\n+++',
    ],
)
def test_front_matter_is_read_as_people_write_it(tmp_path, top):
    text = f"{top}\nOskar repairs them."
    assert cut(tmp_path, text, "content") == [("Boats: a guide", "Oskar repairs them.")]
    wanted = {("team", "hr"), ("tags", "a"), ("tags", "b")}
    assert set(document(tmp_path, text).metadata) >= wanted


@pytest.mark.parametrize("block", ["```sh\n{}\n```", "    {}"])
def test_code_stays_whole_and_with_the_line_that_introduces_it(tmp_path, block):
    codes = [
        block.format(("\n\n" + block[: block.index("{")] * (block[0] == " ")).join(sentences(n, n)))
        for n in range(2, 30, 3)
    ]
    steps = [f"Run step {n}:\n\n{code}" for n, code in enumerate(codes)]
    text = "\n\n".join(f"{' '.join(sentences(5, n))}\n\n{s}" for n, s in enumerate(steps))
    pieces = texts(tmp_path, text)
    assert len(pieces) > 5
    assert all(any(step in piece for piece in pieces) for step in steps)


@pytest.mark.parametrize(
    "block",
    [
        "Fire it thus:\n\n1. {0}\n\n1. {0}\n   - {0}\n\n1. {0}",
        "These glazes are safe.\n\n+ {0}\n+ {0}",
        "**Glazes**\n\n| Name | Use |\n|-|-|\n| Ash | {0} |",
        "All are in grams.\n\n****\n\n| Name | Use |\n|-|-|\n| Ash | {0} |",
        "!!! warning\n\n    {0}",
    ],
)
def test_a_lead_in_stays_with_its_block_and_a_short_list_stays_whole(tmp_path, block):
    blocks = [block.format(*sentences(1, n)) for n in range(40)]
    text = "\n\n".join(f"{' '.join(sentences(4, n + 99))}\n\n{b}" for n, b in enumerate(blocks))
    pieces = texts(tmp_path, text, "blocks")
    assert len(pieces) > 15
    assert all(any(each in piece for piece in pieces) for each in blocks)
    assert not all(any(each in piece for piece in texts(tmp_path, text)) for each in blocks)


def test_a_long_list_is_cut_between_its_items(tmp_path):
    items = [f"- {' '.join(sentences(3, n))}\n  - Also this." for n in range(40)]
    first, *rest = texts(tmp_path, "\n".join(["Pack these:\n", *items]), "blocks")
    assert first.startswith(f"Pack these:\n\n{items[0]}")
    assert len(rest) > 5
    assert all(piece.endswith("Also this.") for piece in [first, *rest])


def test_each_piece_of_a_huge_code_block_has_its_fences(tmp_path):
    code = [f"say({n}) and more" for n in range(600)]
    pieces = texts(tmp_path, "\n".join(["Run:", "", "````py", *code, "````"]))
    assert len(pieces) > 10
    assert all(p.removeprefix("Run:\n\n").startswith("````py\nsay") for p in pieces)
    assert all(piece.endswith("more\n````") for piece in pieces)
    assert [line for p in pieces for line in p.split("\n") if line.startswith("say")] == code


@pytest.mark.parametrize(
    ("header", "row"),
    [("| Cabin | Beds |\n| --- | --: |", "| No. {0} | {0} |"), ("Cabin | Beds\n-|-", "A{0} | {0}")],
)
def test_each_passage_of_a_table_has_its_header(tmp_path, header, row):
    rows = [row.format(n) for n in range(200)]
    after = " ".join(sentences(40))
    pieces = texts(tmp_path, "\n".join([header, *rows, "", after]))
    with_rows = [piece for piece in pieces if "|" in piece]
    assert 3 < len(with_rows) < len(pieces)
    assert all(piece.startswith(header) for piece in with_rows)
    assert [line for p in pieces for line in p.split("\n") if line in rows] == rows


def test_a_header_too_long_to_repeat_is_named_beside_each_value(tmp_path):
    header = "| Port | " + " | ".join(f"day {n}" for n in range(2000)) + " |\n|-|-|"
    rows = [f"| P{n} | | {n} |" for n in range(300)]
    lines = "\n".join(texts(tmp_path, "\n".join([header, *rows]))).split("\n")
    assert lines == [f"- Port P{n}, day 1: {n}" for n in range(300)]


@pytest.mark.parametrize("frame", ["{}\n---\nAfter.", "# {}\nAfter.", "---\ntitle: {0}\n---\n{0}"])
def test_a_whole_paragraph_is_never_the_title_of_every_passage(tmp_path, frame):
    found = cut(tmp_path, frame.format(paragraph := " ".join(sentences(200))), "content")
    assert all(len(title) <= 100 and len(text.split()) <= 160 for title, text in found)
    assert paragraph in " ".join(text for _, text in found)


def test_a_table_written_in_html_keeps_its_merged_cells_and_its_header(tmp_path):
    rows = "".join(f"<tr><td>P{n}<td colspan=2>{n}" for n in range(99))
    pieces = texts(tmp_path, f"<table><tr><th>Port<th>Adult<th>Child{rows}</table>")
    assert len(pieces) > 2
    assert all(piece.startswith("| Port | Adult | Child |\n| P") for piece in pieces)
    assert "| P50 | 50 | 50 |" in "".join(pieces)


def test_a_line_of_front_matter_that_is_no_field_gets_a_warning(tmp_path, caplog):
    assert cut(tmp_path, "---\ntitle: A: b\nteam: hr\nto do\n---\nText.") == [("A: b", "Text.")]
    assert "page.md: left out 'to do'" in caplog.text


@pytest.mark.parametrize(
    "block",
    [
        "- ```sh\n  [a](b)\n  ```",
        "> - ```sh\n>   [a](b)\n>   ```",
        "- > ```sh\n  > [a](b)\n  > ```",
        "!!! note\n\n    ```sh\n    [a](b)\n    ```",
        "1. Type:\n   ```sh\n[a](b)\n   ```",
        '=== "Linux"\n    ```sh\n    ls\n\n    [a](b)\n    ```',
        "<details>\n```sh\n[a](b)\n```",
        "".join(f"{'  ' * n}- deep\n" for n in range(15)) + "\n~~~\n[a](b)\n~~~",
    ],
    ids=range(8),
)
def test_a_fence_is_found_inside_any_other_block(tmp_path, block):
    assert texts(tmp_path, f"Run:\n\n{block}\n\n[Then](c) stop.") == [
        f"Run:\n\n{block}\n\nThen stop."
    ]
