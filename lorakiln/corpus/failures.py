"""Why a file could not be read, in words."""

from lorakiln.objects.locate import reason
from lorakiln.schemas.errors import brief


def cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return reason(error)
    if type(error) is ValueError:
        return str(error)
    return f"it can't be parsed ({type(error).__name__}: {brief(error)}); save or copy it again"
