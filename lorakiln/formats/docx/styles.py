"""Looks up a property where Word does: on the text itself, then along its styles."""

from lxml.etree import _Element as Element

from lorakiln.formats.docx.package import W, child, is_on, value

_LONGEST_CHAIN = 20  # also ends a style that is based on itself


class Styles:
    def __init__(self, root: Element | None) -> None:
        styles = [] if root is None else root.findall(W + "style")
        self._by_id = {style.get(W + "styleId"): style for style in styles}
        self._found: dict[tuple[str | None, ...], Element | None] = {}
        defaults = (each for each in styles if is_on(each.get(W + "default")))
        self._default = next(
            (each.get(W + "styleId") for each in defaults if each.get(W + "type") == "paragraph"),
            "",
        )

    def chain(self, style: str | None) -> list[Element]:
        """Returns the style and those that it is based on."""
        found: list[Element] = []
        while style and style in self._by_id and len(found) < _LONGEST_CHAIN:
            found.append(self._by_id[style])
            style = value(found[-1], "basedOn")
        return found

    def find(self, style: str | None, *path: str) -> Element | None:
        if (key := (style, *path)) not in self._found:
            found = (child(each, *path) for each in self.chain(style))
            self._found[key] = next((each for each in found if each is not None), None)
        return self._found[key]

    def of_paragraph(self, paragraph: Element) -> str:
        return value(paragraph, "pPr", "pStyle") or self._default

    def of_run(self, own: Element | None, paragraph_style: str, name: str) -> Element | None:
        """Returns a property of the run that has the properties `own`."""
        for found in (child(own, name), self.find(value(own, "rStyle"), "rPr", name)):
            if found is not None:
                return found
        return self.find(paragraph_style, "rPr", name)

    def is_on(self, own: Element | None, paragraph_style: str, name: str) -> bool:
        """Reads a switch, such as `strike`. Two styles that both set it cancel out."""
        if (setting := value(own, name)) is not None:
            return is_on(setting)
        styles = (value(own, "rStyle"), paragraph_style)
        first, second = (is_on(value(self.find(style, "rPr", name))) for style in styles)
        return first != second
