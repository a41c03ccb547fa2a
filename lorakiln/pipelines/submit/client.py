"""Ray's Jobs API over plain HTTP, so that whoever submits needs no Ray."""

import json
import os
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, Literal
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydantic import BaseModel, TypeAdapter

from lorakiln.schemas.errors import ConfigError, UnavailableError, brief

_TIMEOUT_SECONDS = 60


class Job(BaseModel):
    submission_id: str | None
    status: Literal["PENDING", "RUNNING", "STOPPED", "SUCCEEDED", "FAILED"]
    message: str | None = None
    driver_exit_code: int | None = None
    driver_node_id: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("PENDING", "RUNNING")


class UnknownJobError(UnavailableError):
    """The cluster was restarted, or the job deleted."""


class _NoRedirects(HTTPRedirectHandler):
    """Refuses redirects, through which urllib would carry the token."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class JobsClient:
    def __init__(self, address: str) -> None:
        try:
            url = urlsplit(address)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable or url.username or url.password or url.query:
            raise ConfigError(
                "the address must be that of Ray's dashboard, such as http://head:8265, with "
                "the token in RAY_AUTH_TOKEN"
            )
        self.address = address.rstrip("/")
        self._token = _token()
        self._opener = build_opener(_NoRedirects)

    def jobs(self) -> list[Job]:
        return self._call("", list[Job])

    def job(self, id: str) -> Job:
        return self._call(id, Job)

    def logs(self, id: str) -> str:
        return self._call(f"{id}/logs", dict[str, str])["logs"]

    def stream_logs(self, id: str) -> HTTPResponse:
        """Opens the job's log from its start, by Ray's State API, and follows it as it grows."""
        node = self.job(id).driver_node_id
        request = self._request(f"v0/logs/stream?submission_id={id}&node_id={node}&lines=-1")
        return self._opener.open(request, timeout=10 * _TIMEOUT_SECONDS)

    def start(self, id: str, command: str, environment: dict[str, str]) -> None:
        """Starts the job, unless another caller has just started one with this id."""
        body = {
            "submission_id": id,
            "entrypoint": command,
            "runtime_env": {"env_vars": environment},
        }
        try:
            self._call("", Any, body)
        except (UnavailableError, ConfigError):
            with suppress(UnknownJobError):
                self.job(id)
                return
            raise

    def stop(self, id: str) -> None:
        self._call(f"{id}/stop", Any, {})

    def _request(self, path: str, body: Any = None) -> Request:
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.address}/api/{path}", data, {"Content-Type": "application/json"})
        if self._token:
            request.add_header("Authorization", f"Bearer {self._token}")
        return request

    def _call(self, path: str, reply: Any, body: Any = None) -> Any:
        request = self._request(f"jobs/{path}", body)
        try:
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
                return TypeAdapter(reply).validate_json(response.read())
        except HTTPError as error:
            with error:
                raise self._explained(error, path) from None
        except (OSError, HTTPException) as error:
            cause = brief(getattr(error, "reason", None) or error)
            raise UnavailableError(f"can't reach Ray at {self.address}: {cause}") from error
        except ValueError:
            raise ConfigError(f"{self.address} doesn't answer as Ray's Jobs API does") from None

    def _explained(self, error: HTTPError, path: str) -> Exception:
        ray = f"Ray at {self.address}"
        if error.code in (401, 403):
            need = "refuses the token; check" if self._token else "needs a token; set"
            return ConfigError(f"{ray} {need} RAY_AUTH_TOKEN")
        if error.code == 404 and path:
            return UnknownJobError(f"{ray} no longer has the job; it may have been restarted")
        last = error.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
        kind = UnavailableError if error.code >= 500 or error.code in (408, 429) else ConfigError
        return kind(f"{ray} answers {error.code}: {last}".replace(self._token or "\0", "..."))


def _token() -> str | None:
    """Reads the token from where Ray's own client does."""
    token, named = os.environ.get("RAY_AUTH_TOKEN"), os.environ.get("RAY_AUTH_TOKEN_PATH")
    try:
        token = (token or Path(named or "~/.ray/auth_token").expanduser().read_text()).strip()
    except (OSError, RuntimeError, ValueError) as error:
        if named:
            raise ConfigError(f"can't read RAY_AUTH_TOKEN_PATH: {brief(error)}") from None
    if token and not (token.isascii() and token.isprintable()):
        raise ConfigError("Ray's token must be one line of ASCII")
    return token
