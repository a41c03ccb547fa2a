"""Stands in for the directives and roles that docutils lacks, so that they keep their text."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import dedent
from typing import Any

from docutils import nodes, utils
from docutils.parsers.rst import Directive, directives, roles
from docutils.parsers.rst.languages import en

LEFT_OUT = "left out"
"""The start of each message about a directive whose text lies elsewhere."""

_NAME = r"\w[\w.:+-]{0,60}"
_DIRECTIVE = re.compile(rf"\.\. +(?:\|[^|\n]+\| +)?({_NAME}?) ?::(?!\S)")
_ROLE = re.compile(rf"(?<![\w:]):({_NAME}):`|`:({_NAME}):")
_OPTION = re.compile(r":([\w -]+):(?: +|$)(.*)")
_TARGET = re.compile(r"(.*\S)\s*(?<!\x00)<[^<>]*>", re.DOTALL)
_CODE = re.compile(
    r"code(?:-block|-cell|-tab)?|sourcecode|doctest|test(?:code|output)|ipython|plot|prompt|math|"
    r"productionlist|graphviz|(?:di)?graph|mermaid|uml|jupyter-execute|console"
)
_ELSEWHERE = re.compile(r"raw|(?:\w+-?)?include|auto[a-z_]+|doxygen\w+|argparse|program-output")
_NO_PROSE = re.compile(
    r"toctree|index|highlight(?:lang)?|(?:\w+:)?(?:currentmodule|namespace)|default-domain|"
    r"tabularcolumns|test(?:setup|cleanup)|contents|meta|date|target-notes|header|footer|program"
)
_CONTAINERS = {"only", "ifconfig", "hlist", "grid", "grid-item", "rst-class", "cssclass", "div"}
_LABELS = {
    "versionadded": "Added in version {}:",
    "versionchanged": "Changed in version {}:",
    "versionremoved": "Removed in version {}:",
    "deprecated": "Deprecated since version {}:",
    "seealso": "See also:",
    "todo": "To do:",
}
_TELLING_OPTIONS = ("caption", "title", "type", "default", "value", "synopsis", "platform")
_registries = threading.Lock()


@contextmanager
def stand_ins(source: str) -> Iterator[None]:
    """Registers a stand-in for each unknown directive and role, until the block ends."""
    with _registries:
        # The registries are global, so they are put back.
        saved = [(registry, dict(registry)) for registry in (directives._directives, roles._roles)]
        try:
            for name in {name.lower() for name in _DIRECTIVE.findall(source)}:
                is_replaced = any(kind.fullmatch(name) for kind in (_CODE, _ELSEWHERE, _NO_PROSE))
                if is_replaced or name not in en.directives:
                    directives.register_directive(name, _AnyDirective)
            for name in {"".join(names).lower() for names in _ROLE.findall(source)}:
                if name not in en.roles:
                    roles.register_local_role(name, _any_role)
            yield
        finally:
            for registry, entries in saved:
                registry.clear()
                registry.update(entries)


class _AnyDirective(Directive):
    has_content = True  # with no arguments or options declared, the whole block comes as content

    def run(self) -> list[Any]:
        name = self.name.lower().replace("version-", "version").replace("versiondep", "dep")
        if _NO_PROSE.fullmatch(name):
            return []
        argument, options, start = self._head()
        if _ELSEWHERE.fullmatch(name):
            self.reporter.warning(f"{LEFT_OUT} {name}:: {argument[:80]}", line=self.lineno)
            if name == "raw" or "include" in name:
                return []
        body = nodes.container()
        lines = [f"{key}: {options[key]}" for key in _TELLING_OPTIONS if options.get(key)]
        if _CODE.fullmatch(name):
            code = [argument, *self.content[start:]] if name == "math" else self.content[start:]
            body += self._paragraphs([options.get("caption", "")])
            body += nodes.literal_block("", dedent("\n".join(code)))
            return [body]
        if label := _LABELS.get(name):
            version, _, rest = argument.replace("\n", " ").partition(" ")
            is_alone = "{}" in label and not (rest or self.content[start:])
            label = label.format(version).removesuffix(":") + ("." if is_alone else ":")
            body += self._paragraphs(
                [f"{label} {rest if '{}' in _LABELS[name] else argument}"],
                "term" if self.content[start:] else "note",
            )
        elif name not in _CONTAINERS and "`" in argument:
            body += self._paragraphs([argument], "term")
        elif name not in _CONTAINERS:  # such as a signature, whose stars are no emphasis
            body += [nodes.paragraph("", line, classes=["term"]) for line in argument.splitlines()]
        body += self._paragraphs(lines, "term")
        self.state.nested_parse(self.content[start:], self.content_offset + start, body)
        return self._fitted(body)

    def _fitted(self, body: Any) -> list[Any]:
        """Returns the body, as inline text if it defines a substitution, such as an icon's."""
        is_substitution = isinstance(self.state.parent, nodes.substitution_definition)
        return [nodes.Text(body.astext()) if is_substitution else body]

    def _head(self) -> tuple[str, dict[str, str], int]:
        """Returns the argument, the options, and the number of lines that they take."""
        opening, following = f"{self.block_text}\n".split("\n")[:2]
        is_inline = not opening.rstrip().endswith("::")
        is_attached = is_inline or following.strip()
        lines, options, count, key = [], {}, 0, ""
        for line in self.content if is_attached else ():
            if option := _OPTION.fullmatch(line):
                options[key := option[1]] = option[2]
            elif key and line.startswith(" "):
                options[key] += f" {line.strip()}"
            elif key or not line or not is_inline or (count and _CODE.fullmatch(self.name)):
                break
            else:
                lines.append(line)
            count += 1
        return "\n".join(lines), options, count

    def _paragraphs(self, texts: list[str], *classes: str) -> list[Any]:
        inline = (self.state.inline_text(text, self.lineno)[0] for text in texts if text)
        return [nodes.paragraph("", "", *children, classes=list(classes)) for children in inline]


def _any_role(name: str, raw: str, text: str, *_: Any, **__: Any) -> tuple[list[Any], list[Any]]:
    """Keeps what Sphinx would show: a link's title, or the last part of `~a.b`."""
    name = name.lower()
    if name not in ("samp", "file", "kbd", "command") and (titled := _TARGET.fullmatch(text)):
        text = titled[1]
    elif re.fullmatch(r"~[\w.]+(?:\(\))?", text) and name not in ("samp", "file"):
        text = text[1:].rpartition(".")[2]
    elif text.isdigit() and name in ("issue", "pr", "pull", "ticket", "gh", "bpo", "cwe"):
        text = f"{name} {text}"
    elif name.rpartition(":")[2] in ("attr", "class", "data", "exc", "func", "meth", "obj"):
        text = text.removeprefix(".")
    text = re.sub(r"\A!(?=[\w.]+\Z)", "", utils.unescape(text))
    return [nodes.inline(raw, text, classes=[name])], []
