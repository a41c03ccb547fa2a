import pytest

from tests.corpus.reading import read, text_of, titled_passages

LINKS = '<a href="/">Home</a> | <a href="/about">About</a>'
BODY = "<h1>Boats</h1><p>Oskar rows the ferry over <a href='b'>Hollow Brook</a> every day.</p>"
TEXT = "# Boats\n\nOskar rows the ferry over Hollow Brook every day."


@pytest.mark.parametrize(
    "page",
    [
        f"<header><h1>Site</h1>{LINKS}</header><main>{BODY}</main><div>Copyright</div>",
        f"<nav>Home</nav><article>{BODY}</article><aside>Popular</aside><footer>Ours</footer>",
        f"<div id=site>Site</div><div class=top-nav>{LINKS}</div>{BODY}<div id=foot>Ours</div>",
        f"<div class=content-sidebar>{BODY}<div class=sidebar>We also sell oars</div></div>",
        f"<div>{LINKS}</div>{BODY}<hr><p>{LINKS}</p>",
        f"<table><tr><td>Menu {LINKS} {LINKS}</td><td>{BODY}</td></tr></table>",
        f"<form><div class=cookie-banner>We count visits.</div>{BODY}<button>Go</button></form>",
        f"<script>x()</script><style>p {{}}</style><!-- no --><p hidden>No</p>{BODY}",
        BODY.replace("<h1>", "<header><h1>").replace("</h1>", f"</h1>{LINKS}</header><main>"),
        BODY.replace("</h1>", '<a href="#boats">\u00b6</a></h1></body></html>'),
    ],
    ids=range(10),
)
def test_only_the_main_text_is_read(tmp_path, page):
    content = f"<!DOCTYPE html><title>Boats - Site</title><body>{page}"
    assert read(tmp_path, "a.HTM", content) == ([("a.HTM", "", TEXT)], [])


@pytest.mark.parametrize(
    "part",
    [
        "<div id=navigation><h2>Navigation</h2><p>Kept</p></div>",
        "<ul class=menu><li>Kept soup</li></ul>",
        "<table><tr class=header><td class=head>Kept</td><td>too</td></tr></table>",
        "<article><header><h2>Kept</h2></header></article>",
        "<div><header><h2>Kept</h2></header></div>",
        "<section><aside>Kept note</aside></section>",
        "<h2>See also</h2><ul><li><a href=a>Kept</a><li><a href=b>too</a></ul>",
        "<div role=tabpanel hidden><pre>Kept</pre></div>",
    ],
)
def test_text_that_looks_like_boilerplate_is_kept(tmp_path, part):
    assert "Kept" in text_of(tmp_path, "a.html", BODY + part)


def test_code_tables_and_lists_keep_their_lines(tmp_path):
    page = (
        "<p># of <b>o</b>ars:\n 10<sup>3</sup><br>a &lt; b</p>"
        "<pre><code># no heading\n  <span>```</span>\n</code></pre>"
        "<table><caption>Sizes</caption><thead><tr><th>Oar<th>m</thead>"
        "<tbody><tr><td><p>Long</p><p>one</p><td>3</table>"
        "<ol start=4><li>Four<ul><li>Inner</ul><li><p>Five</ol>"
    )
    assert text_of(tmp_path, "a.html", page) == (
        "\\# of oars: 10^3\na < b\n\n````\n# no heading\n  ```\n````\n\nSizes\n\n"
        "| Oar | m |\n| Long one | 3 |\n\n4. Four\n   - Inner\n5. Five"
    )


def test_headings_give_titles_and_the_pages_title_stands_in_for_them(tmp_path):
    page = f"<title>Site</title>{BODY}<h2>Oars</h2><p>They are long, and are made of ash.</p>"
    assert [title for title, _ in titled_passages(tmp_path, "a.html", page)] == [
        "Boats",
        "Boats > Oars",
    ]
    assert titled_passages(tmp_path, "a.html", "<title>Bees</title>Buzz") == [("Bees", "Buzz")]
    assert titled_passages(tmp_path, "a.html", "<p>Buzz") == [("", "Buzz")]


@pytest.mark.parametrize(
    ("declared", "actual", "text"),
    [
        ("windows-1251", "cp1251", "\u043c\u0438\u0440"),
        ("iso-8859-1", "utf-8", "caf\u00e9"),
        ("utf-8", "cp1252", "caf\u00e9"),
        ("utf-8", "utf-16", "caf\u00e9"),
        ("hex", "cp1252", "caf\u00e9"),
    ],
)
def test_a_declared_encoding_is_believed_unless_the_bytes_differ(tmp_path, declared, actual, text):
    page = f'<meta charset="{declared}"><p>{text}</p>'
    assert text_of(tmp_path, "a.html", page.encode(actual)) == text


def test_nothing_that_a_page_refers_to_is_read(tmp_path):
    (tmp_path / "other").write_text("Elsewhere")
    uri = (tmp_path / "other").as_uri()
    page = f'<!DOCTYPE html [<!ENTITY e SYSTEM "{uri}">]><p>&e;</p><iframe src="{uri}"></iframe>'
    assert "Elsewhere" not in text_of(tmp_path, "a.xhtml", page)


def test_tags_that_old_pages_leave_open_are_not_nesting(tmp_path):
    assert text_of(tmp_path, "a.html", "<p><font size=2>Row" * 500).count("Row") == 500


def test_an_empty_page_has_no_text(tmp_path):
    assert text_of(tmp_path, "a.html", "") == text_of(tmp_path, "a.html", "<!-- -->") == ""
