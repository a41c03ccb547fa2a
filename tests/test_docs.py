"""The commands, flags, settings, presets and Python names that the user docs show all exist."""

import ast
import inspect
import json
import pkgutil
import re
import shlex
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

import lorakiln
from lorakiln.cli.main import app, run
from lorakiln.schemas.config import Config
from lorakiln.schemas.settings import PRESETS, known_keys

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "infra/README.md", *sorted(ROOT.glob("docs/*.md"))]

FLAG = re.compile(r"(?<!\S)--?[a-z][a-z-]*+(?<!-)")  # `--allow-*` is no flag
COMMANDS = {
    name: {"--help", *(flag for each in command.params for flag in each.opts)}
    for name, command in typer.main.get_command(app).commands.items()
}
OF_OTHER_PROGRAMS = {"--dashboard-host", "--name-status"}


def code(page):
    """Returns the page's inline code, and its fenced blocks as (language, text)."""
    tokens = MarkdownIt("commonmark").enable("table").parse(page.read_text())
    inline = [child for token in tokens for child in token.children or ()]
    spans = [each.content for each in inline if each.type == "code_inline"]
    return spans, [(each.info, each.content) for each in tokens if each.type == "fence"]


def lines(page):
    """Returns each span of inline code and each line of a block, with continuations joined."""
    spans, blocks = code(page)
    return spans + [line for _, text in blocks for line in text.replace("\\\n", " ").splitlines()]


def commands(page):
    """Yields (name, exists) for each `lorakiln COMMAND`, and for each flag that follows one."""
    spans, blocks = code(page)
    shell = [text.replace("\\\n", " ") for language, text in blocks if language == "sh"]
    shown = [f"lorakiln {span}" for span in spans if span.split(" ")[0] in COMMANDS]
    for text in (*spans, *shell, *shown):
        text = re.sub(r'"[^"\n]*"|\s#.*', "", text)
        for name, rest in re.findall(
            r"(?:^|[ (/])lorakiln ([a-z][a-z-]*)(?![\w=-])([^|;&)\n]*)", text, re.M
        ):
            yield f"lorakiln {name}", name in COMMANDS
            for flag in FLAG.findall(rest):
                yield f"{name} {flag}", flag in COMMANDS.get(name, ())


def flags(page):
    """Yields (flag, exists) for the flags that stand without a command."""
    benchmarks = "".join(path.read_text() for path in ROOT.glob("benchmarks/**/*.py"))
    known = OF_OTHER_PROGRAMS.union(*COMMANDS.values(), re.findall(r'"(--[a-z-]+)"', benchmarks))
    for span in code(page)[0]:
        if span.startswith("--"):
            yield from ((flag, flag in known) for flag in FLAG.findall(span))


def settings(page):
    dotted = re.compile(rf"(?<![\w./-])(?:{'|'.join(Config.model_fields)})(?:\.[a-z_]+)+")
    for line in lines(page):
        for key in dotted.findall(line):
            if not key.endswith((".py", ".gguf")):
                key = re.sub(r"(?<=extra_body)\..*", "", key)
                yield key, any(f"{known}.".startswith(f"{key}.") for known in known_keys())


def presets(page):
    names = re.findall(r"""(?:--preset[ =]|preset=["'])([a-z][\w-]*)""", page.read_text())
    for rows in re.findall(r"^\| preset \|.*\n((?:\|.*\n)+)", page.read_text(), re.M):
        names += re.findall(r"^\| `([\w-]+)`", rows, re.M)
    return ((name, name in PRESETS) for name in names)


def python_names(page):
    modules = [module.name for module in pkgutil.iter_modules(lorakiln.__path__)]
    for line in lines(page):
        for name in re.findall(r"(?<![\w./-])lorakiln\.(\w+)", line):
            yield f"lorakiln.{name}", name in (*lorakiln.__all__, *modules)
    for section in re.findall(
        r"^## (?:Python|Errors)\n(.*?)(?=^## |\Z)", page.read_text(), re.M | re.S
    ):
        for name in re.findall(r"`([A-Z][a-z]+[A-Za-z]*|[a-z]+(?:_[a-z]+)+)`", section):
            yield name, name in lorakiln.__all__


def python_arguments(page):
    """Yields (name, exists) for each keyword in a call to lorakiln or to an `engine`."""
    trees = [ast.parse(text) for language, text in code(page)[1] if language == "python"]
    for call in (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)):
        owner, _, name = ast.unparse(call.func).rpartition(".")
        if owner == "lorakiln" or re.fullmatch(r"engine|lorakiln\.Engine\(.*\)", owner):
            function = getattr(lorakiln if owner == "lorakiln" else lorakiln.Engine, name)
            parameters = inspect.signature(function).parameters
            yield from ((f"{name}({k.arg}=)", k.arg in parameters) for k in call.keywords)


@pytest.mark.parametrize(
    ("find", "least"),
    [
        (commands, 50),
        (flags, 20),
        (settings, 80),
        (presets, 3),
        (python_names, 10),
        (python_arguments, 2),
    ],
    ids=lambda value: getattr(value, "__name__", "exist"),
)
def test_what_the_docs_show_exists(find, least):
    found = {(page.name, name, exists) for page in PAGES for name, exists in find(page)}
    assert sorted((page, name) for page, name, exists in found if not exists) == []
    assert len({name for _, name, _ in found}) >= least  # or the search itself is broken


def test_every_exported_name_can_be_imported():
    assert [getattr(lorakiln, name).__name__ for name in lorakiln.__all__] == lorakiln.__all__


def test_the_demo_bakes_the_whole_handbook_and_warns_of_no_file(capsys, caplog, monkeypatch):
    monkeypatch.chdir(ROOT)
    (arguments,) = re.findall(r"lorakiln bake (.*) --store", (ROOT / "Makefile").read_text())
    assert run(["passages", *shlex.split(arguments)]) == 0
    documents = {json.loads(line)["document"] for line in capsys.readouterr().out.splitlines()}
    assert documents == {f"handbook/{path.name}" for path in ROOT.glob("examples/handbook/*")}
    assert caplog.messages == []
