import pytest

from lorakiln.formats.mdx.reader import read_mdx
from tests.corpus.reading import titled_passages

CODE = '```jsx\nimport A from "a"\n\n\n<A b={1} /> {/* c */}\n```'


def test_front_matter_gives_the_title_and_an_import_is_no_prose(tmp_path):
    source = '---\ntitle: Keys <b>\n---\nimport Note from "./Note";\n\n<Note>Ask Ann.</Note>'
    assert titled_passages(tmp_path, "a.mdx", source) == [("Keys <b>", "Ask Ann.")]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("export function A() {\n  const b = '}'\n\n  return <p>It's</p>\n}\n\nText.", "Text."),
        ("import {\n  A,\n} from 'a'\n\nimport duties are due.", "import duties are due."),
        ("One {/* it's\nold */} two <!-- x -->three.", "One two three."),
        ("export const fare = 12\n\nIt is {fare}{' '}crowns.", "It is 12 crowns."),
        ('<Card\n  title="Fares"\n  on={() => a > b}\n>\n    Low.\n</Card>', "Fares:\nLow."),
        (
            '<Tabs>\n  <TabItem value="Mac">\n    ## Setup\n  </TabItem>\n</Tabs>',
            "Mac:\n## Setup (Mac)",
        ),
        ('<Field name="n" type="int" required>Seats.</Field>', "n (type: int, required): Seats."),
        (
            "<Steps>\n<Step>Moor.</Step>\n<Step>Pay.</Step>\n</Steps>",
            "Step 1: Moor.\n\nStep 2: Pay.",
        ),
        ('<ol start="3">\n  <li>Moor</li>\n  <li>Pay</li>\n</ol>', "3. Moor\n4. Pay"),
        ("<del>15</del>18 for 10<sup>5</sup><b style={{display: 'none'}}>0</b>", "18 for 10^5"),
        ("| Night | <Check /> | <img alt='No' src='n.png' /> |", "| Night | Check | No |"),
        ("<Tabs items={['A', 'B']}>\n<Tab>1</Tab>\n<Tab>2</Tab>\n</Tabs>", "A: 1\n\nB: 2"),
        ("H<sub>2</sub>O and 101<sub>2</sub>", "H2O and 101_2"),
        ("## Fares {#fares}", "## Fares"),
    ],
)
def test_only_what_the_page_shows_is_kept(source, text):
    found = read_mdx(source)
    assert (found.text, found.warnings) == (text, ())


@pytest.mark.parametrize("text", [CODE, "Use `<A>{b}</A>` if a < b.", "cp <file> $x^{2}$ \\{a}"])
def test_code_and_plain_text_stay_as_they_are(text):
    assert read_mdx(text).text == text


def test_code_in_a_component_loses_only_the_components_indentation():
    indented = "\n".join(f"    {line}" for line in CODE.split("\n"))
    assert read_mdx(f"<Group>\n{indented}\n</Group>").text == CODE


def test_a_jsx_table_becomes_rows():
    found = read_mdx(
        "<table>\n  <tr><th>Port</th><th>Adult</th><th>Child</th></tr>\n"
        "  <tr><td>North</td><td colSpan={2}>{'<9'}</td></tr>\n</table>"
    )
    assert found.text == "| Port | Adult | Child |\n| North | <9 | <9 |"
    assert found.table_headers == {"| Port | Adult | Child |"}


def test_text_that_only_running_would_give_gets_a_warning():
    found = read_mdx("<Fares />\n\n{ports.map((p) => <b>{p}</b>)}\n\nIt is {props.fare}.")
    assert found.text == "It is {props.fare}."
    assert all(name in found.warnings[0] for name in ("<Fares>", "ports.map", "{props.fare}"))
