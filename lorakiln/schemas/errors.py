"""Defines the errors that a user can act on. Each is made from a message, so it can be pickled."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lorakiln.schemas.results import EraseReport


class LorakilnError(Exception):
    """Every error that lorakiln raises on purpose derives from this one."""

    kind = "bug"
    exit_status = 1


class ConfigError(LorakilnError):
    """A setting, an argument or a model is wrong."""

    kind = "config"
    exit_status = 2


class InputError(LorakilnError):
    """A source, or something in it, can't be read."""

    kind = "input"
    exit_status = 2


class StoreError(LorakilnError):
    """The store is missing, damaged, forbidden or of a newer format."""

    kind = "store"
    exit_status = 2


class DamagedError(StoreError):
    """A file of the store is missing, or isn't what was written."""


class RefusedError(LorakilnError):
    """A guard stopped the operation before it did harm."""

    kind = "refused"
    exit_status = 3


class IncompleteError(RefusedError):
    """An erase has done all that it safely can, and `report.remains` names what is left."""

    report: "EraseReport"


class UnavailableError(LorakilnError):
    """Something is out of reach or busy. The same call may work later."""

    kind = "unavailable"
    exit_status = 75


def error_of(kind: str, message: str) -> LorakilnError:
    """Rebuilds an error from the kind and message that another process printed."""
    classes = {error.kind: error for error in LorakilnError.__subclasses__()}
    classes |= {"usage": ConfigError, "interrupted": UnavailableError}
    return classes.get(kind, LorakilnError)(message)


def install_extra(name: str) -> str:
    return f"install the extra {name}: in a clone, pip install '.[{name}]'"


def brief(error: BaseException) -> str:
    """Returns a library's exception as one line, to quote inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__
