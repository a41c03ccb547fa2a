"""Puts failures in the shape that OpenAI's clients read."""

import logging
from typing import Any

from fastapi.responses import JSONResponse

from lorakiln.answering.engine import TooLongError
from lorakiln.generation.request import UndecodedError
from lorakiln.models.device_errors import DeviceError, is_out_of_memory
from lorakiln.schemas.errors import ConfigError, InputError, LorakilnError

log = logging.getLogger(__name__)

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        fields = {"message": _printable(str(self)), "type": _TYPES.get(self.status, kind)}
        return {
            "error": fields | {"param": self.param and _printable(self.param), "code": self.code}
        }

    def response(self) -> JSONResponse:
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status))


class DisconnectedError(ApiError):
    def __init__(self) -> None:
        super().__init__(499, "client_left", "the client has gone")


def api_error(error: Exception, is_scoped: bool) -> ApiError:
    """Returns the error to send for a failure, and logs one that isn't the client's doing.

    A key with a scope isn't told such a one's cause, which may be about another's file or request.
    """
    own = _classified(error)
    if is_scoped and own.status == 503:
        return ApiError(503, own.code, "the server can't answer at present; its log has the cause")
    return own


def _classified(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case TooLongError():
            return ApiError(400, "context_length_exceeded", str(error), "messages")
        case InputError():
            return ApiError(400, "invalid_value", str(error))
        case DeviceError():
            log.error("%s; restart the server", error)
            return ApiError(503, "device_failed", str(error))
        case UndecodedError():
            log.warning("a request failed: %s", error)
            return ApiError(503, "adapter_endpoint_unavailable", str(error))
        case LorakilnError():
            log.warning("a request failed: %s", error)
            if isinstance(error, ConfigError):  # a client's own settings are checked with its body
                return ApiError(503, "server_misconfigured", str(error))
            lacks_memory = error.__cause__ and is_out_of_memory(error.__cause__)
            return ApiError(
                503, "out_of_memory" if lacks_memory else "store_unavailable", str(error)
            )
    log.error("a request failed:", exc_info=error)
    return ApiError(500, "internal_error", "lorakiln has a fault; the server's log has the details")


def _printable(text: str) -> str:
    """Makes a message safe to send, whatever it quotes from the client."""
    return text[:600].encode(errors="replace").decode()
