"""Reads the file of `--keys`, and again whenever it has changed. No message quotes a key."""

import hashlib
import logging
import threading
import time
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from lorakiln.retrieval.filtering import Filter
from lorakiln.schemas.errors import ConfigError, LorakilnError

log = logging.getLogger(__name__)

VARIABLE = "LORAKILN_API_KEY"
"""Holds a key to the whole store, and is that key's name."""
FIELDS = ("name", "key", "documents", "metadata")
SETTLE_SECONDS = 0.2
"""A file must stay the same for so long, since half of an entry may lack its scope."""


@dataclass(frozen=True)
class Key:
    name: str | None
    """Is None for the callers of a server that has no keys."""
    scope: Filter | None = None
    """Is None for a key to the whole store."""


Keys = dict[bytes, Key]
"""Has each key under its hash, so that the time of a lookup tells nothing of any."""


class Keyring:
    """Holds the key of the environment, and those of a file's last sound version."""

    def __init__(self, single: str | None, file: str | None) -> None:
        self._single = {_hashed(single.encode()): Key(VARIABLE)} if single else {}
        self._keys, self.file, self._lock = self._single, file, threading.Lock()
        self.is_current = True
        """Says whether the keys are those that the file had when it was last read."""
        if file is not None:
            self._content = _settled(file)
            self._keys = _parsed(file, self._content, self._single)
            if self._keys == self._single:
                raise ConfigError(f"{file} has no keys; list each with its `name` and `key`")

    @property
    def has_scopes(self) -> bool:
        return any(key.scope is not None for key in self._keys.values())

    def find(self, secret: bytes) -> Key | None:
        """Returns the key as the file has it at this moment."""
        if self.file is not None:
            with self._lock:
                if _read(self.file) != self._content:
                    self._reload(self.file)
        return self._keys.get(_hashed(secret))

    def _reload(self, file: str) -> None:
        content = _settled(file)
        try:
            self._keys, self.is_current = _parsed(file, content, self._single), True
            log.info("reloaded %s; entries: %d", file, len(self._keys) - len(self._single))
        except ConfigError as error:
            self.is_current = False
            log.error("keeping the earlier keys: %s", error)
        self._content = content


def _hashed(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def _read(file: str) -> bytes | str:
    """Returns the file's bytes, or else the reason why they can't be read."""
    try:
        return Path(file).read_bytes()
    except OSError as error:
        return str(error.strerror)


def _settled(file: str) -> bytes | str:
    before, content = None, _read(file)
    while content != before:
        time.sleep(SETTLE_SECONDS)
        before, content = content, _read(file)
    return content


def _parsed(file: str, content: bytes | str, taken: Keys) -> Keys:
    """Returns the `taken` keys with the file's. One fault refuses the whole file."""
    keys = dict(taken)
    for number, entry in enumerate(_entries(file, content), start=1):
        try:
            secret, key = _key(entry)
            if other := keys.get(secret):
                raise ConfigError(f"its key is also that of {other.name}; give each its own")
            if any(key.name == other.name for other in keys.values()):
                raise ConfigError(f"another key is named {key.name} too; give each its own name")
        except LorakilnError as error:
            place = f"entry {number}{_label(entry)}, line {entry.start_mark.line + 1}"
            raise ConfigError(f"{file}, {place}: {error}") from None
        keys[secret] = key
    return keys


def _entries(file: str, content: bytes | str) -> list[Node]:
    """Returns YAML's nodes: `safe_load` would read 010 as 8, and drop a repeated field."""
    if isinstance(content, str):
        raise ConfigError(f"can't read the keys in {file!r}: {content}")
    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:  # its message quotes the file
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        advice = "check its indentation, and quote a value that starts with a symbol, such as '*'"
        raise ConfigError(f"{file} is not valid YAML in UTF-8{place}; {advice}") from None
    if root is None or _is_blank(root):
        return []
    if not isinstance(root, SequenceNode):
        raise ConfigError(f"{file} must be a list, in which each entry starts with `- name:`")
    return root.value


def _key(entry: Node) -> tuple[bytes, Key]:
    fields = _fields(entry, "an entry")
    for field, value in fields.items():
        if field not in FIELDS:  # and it isn't quoted, since it may be a key
            near = get_close_matches(field.lower(), FIELDS, n=1)
            hint = f"did you mean `{near[0]}`?" if near else f"there are {', '.join(FIELDS)}"
            raise ConfigError(f"line {value.start_mark.line + 1} has an unknown field; {hint}")
    name, secret = (_text(fields.get(field), f"`{field}`") for field in ("name", "key"))
    if not _is_name(name) or name == secret:
        raise ConfigError("`name` is logged, and must be one line, with no colon, and not the key")
    if " " in secret or not secret.isprintable():
        raise ConfigError("`key` must be one word; check the indentation of the line below it")
    documents = _texts(fields["documents"], "`documents`") if "documents" in fields else None
    wanted = _fields(fields["metadata"], "`metadata`") if "metadata" in fields else {}
    metadata = {each: _texts(values, "a name in `metadata`") for each, values in wanted.items()}
    return _hashed(secret.encode()), Key(name, Filter.of(documents, metadata) or None)


def _fields(node: Node, what: str) -> dict[str, Node]:
    if not (isinstance(node, MappingNode) and node.value):
        raise ConfigError(f"{what} must have fields, each written as `field: value`")
    fields: dict[str, Node] = {}
    for name, value in node.value:
        if fields.setdefault(_text(name, "a field's name"), value) is not value:
            line = name.start_mark.line + 1
            raise ConfigError(f"line {line} repeats a field; start each entry with a dash")
    return fields


def _texts(node: Node, what: str) -> list[str]:
    return [_text(n, what) for n in (node.value if isinstance(node, SequenceNode) else [node])]


def _text(node: Node | None, what: str) -> str:
    if node is None or _is_blank(node):
        raise ConfigError(f"{what} needs a value")
    if not isinstance(node, ScalarNode):
        raise ConfigError(f"{what} takes text; put it in quotes")
    return node.value.strip()


def _is_blank(node: Node) -> bool:
    return isinstance(node, ScalarNode) and (node.tag.endswith(":null") or not node.value.strip())


def _is_name(text: str) -> bool:
    """Refuses a name that a line such as `key:secret` has run into."""
    return text.isprintable() and ":" not in text


def _label(entry: Node) -> str:
    """Returns an entry's name in brackets, if it has one that is safe to show."""
    pairs = entry.value if isinstance(entry, MappingNode) else []
    texts = {k.value: v.value for k, v in pairs if type(k) is type(v) is ScalarNode}
    name, secret = texts.get("name", ""), texts.get("key")
    may_hold_the_key = name == secret or (not secret and " " in name)
    return f" ({name})" if name and _is_name(name) and not may_hold_the_key else ""
