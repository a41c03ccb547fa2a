import pytest

from lorakiln.formats.html.reader import read_html


def read(page):
    return read_html(iter([page.encode()]))


def macro(name, body="", **parameters):
    settings = (f'<ac:parameter ac:name="{k}">{v}</ac:parameter>' for k, v in parameters.items())
    return f'<ac:structured-macro ac:name="{name}">{"".join(settings)}{body}</ac:structured-macro>'


CODE = "<ac:plain-text-body><![CDATA[kiln <cone> && cool\n  --slow]]></ac:plain-text-body>"
RICH = "<ac:rich-text-body><p>It is hot.</p></ac:rich-text-body>"
PAGE = '<ri:page ri:space-key="POT" ri:content-title="Glaze book" />'
LABEL = "<ac:plain-text-link-body><![CDATA[the <new> book]]></ac:plain-text-link-body>"


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        (macro("code", CODE, language="sh"), "```\nkiln <cone> && cool\n  --slow\n```"),
        (macro("warning", RICH, icon="false", title="Door"), "Warning: Door\n\nIt is hot."),
        (f"<p>It is {macro('status', colour='Red', title='LATE')}.</p>", "It is LATE."),
        (f"<p>Read <ac:link>{PAGE}</ac:link> first.</p>", "Read Glaze book first."),
        (f"<p>Read <ac:link>{PAGE}{LABEL}</ac:link>.</p>", "Read the <new> book."),
        ('<p>Fire on <time datetime="2029-05-02" /> at six.</p>', "Fire on 2029-05-02 at six."),
        (
            "<ac:task-list><ac:task><ac:task-id>3</ac:task-id><ac:task-status>complete"
            "</ac:task-status><ac:task-body>Buy clay</ac:task-body></ac:task></ac:task-list>",
            "- [x] Buy clay",
        ),
        (
            '<ac:structured-macro ac:name="toc" /><p>Go<ac:placeholder>Type</ac:placeholder></p>',
            "Go",
        ),
    ],
    ids=range(8),
)
def test_a_stored_page_reads_as_confluence_shows_it(stored, shown):
    found = read(stored)
    assert (found.text, found.warnings) == (shown, ())


def test_what_only_the_server_knows_gets_a_warning():
    user = '<ac:link><ri:user ri:account-id="5b1" /></ac:link>'
    found = read(f"<p>Ask {user} now.</p>{macro('children', depth=2)}")
    assert found.text == "Ask now."
    assert "a link's name, children" in found.warnings[0]
