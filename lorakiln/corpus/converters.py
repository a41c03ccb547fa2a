"""Runs the converter that `source.converter` names. Only reading a source imports it."""

import io
import pkgutil
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache

from lorakiln.formats import limits
from lorakiln.formats.converted import Converted
from lorakiln.formats.errors import FormatError
from lorakiln.schemas.errors import ConfigError, brief, install_extra
from lorakiln.schemas.trust import require_named


def load_converter(name: str) -> Callable[[bytes, str], object]:
    require_named(name)  # outside the cache, which can't tell who names it
    return _imported(name)


@cache
def _imported(name: str) -> Callable[[bytes, str], object]:
    try:
        with redirect_stdout(sys.stderr):  # stdout carries the command's JSON
            function = _docling() if name == "docling" else pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        fix = "install its package or add its folder to PYTHONPATH"
        if name == "docling":
            fix = install_extra("docling")
        raise ConfigError(
            f"source.converter: can't load {name} ({_described(error)}); {fix}, "
            "or unset it with --set source.converter="
        ) from None
    if not callable(function):
        raise ConfigError(f"source.converter: {name} is not a function")
    return function


def convert(converter: str, data: bytes, name: str) -> Converted:
    """Returns the file's Markdown. Any failure is a ValueError, which costs only this file."""
    function = load_converter(converter)
    try:
        with redirect_stdout(sys.stderr):
            text = function(data, name[:-3] if name.lower().endswith(".gz") else name)
    except (Exception, SystemExit) as error:
        raise FormatError(f"the converter {converter} failed ({_described(error)})") from None
    if not isinstance(text, str):
        raise FormatError(f"the converter {converter} returned {type(text).__name__}, not str")
    limits.check_size(len(text), limits.TEXT)
    if not text.strip() and data.strip():  # as an empty document, it would leave the store
        raise FormatError(f"the converter {converter} found no text")
    return Converted("", text.replace("\0", "").encode(errors="replace").decode())


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {brief(error)}"


def _docling() -> Callable[[bytes, str], str]:
    from docling.datamodel.base_models import ConversionStatus, DocumentStream
    from docling.document_converter import DocumentConverter

    converter = DocumentConverter()  # it loads its models with the first file that needs them

    def to_markdown(data: bytes, name: str) -> str:
        stream = DocumentStream(name=name.rpartition("/")[2], stream=io.BytesIO(data))
        result = converter.convert(stream)
        if result.status != ConversionStatus.SUCCESS:
            causes = "; ".join(error.error_message for error in result.errors)
            raise FormatError(f"it read only a part of the file: {causes}")
        return result.document.export_to_markdown(
            image_placeholder="", escape_html=False, escape_underscores=False, compact_tables=True
        )

    return to_markdown
