"""Who may call: this machine's own programs on loopback, and holders of a key anywhere."""

import hmac
import ipaddress
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from filelock import FileLock
from starlette.requests import cookie_parser

from service.errors import ForbiddenError, StartupError, UnauthorizedError
from service.settings import Settings

KEY_FILE = "api-key"
# The dashboard checks its own pages, so that it can answer with a way to sign in.
_PUBLIC = re.compile(r"/|/ui/.*|(/v2)?/health/\w+|/docs|/openapi\.json|/static-offline-docs/.*")
_SESSION = re.compile(r"([0-9]{1,12})\.[0-9a-f]{64}")
_PREDICTING = re.compile(r"/predict|/v2(/.*)?|/models/[^/]+/invocations")


def is_public(path: str) -> bool:
    return _PUBLIC.fullmatch(path) is not None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@lru_cache(maxsize=16)
def _names_this_machine(host_header: bytes) -> bool:
    return is_loopback(re.sub(r":\d*$", "", host_header.decode("latin-1")))


@dataclass(frozen=True)
class Access:
    key: bytes | None
    predict_key: bytes | None
    greeting: str = ""
    """What the operator must be told about a generated key."""

    def check(self, path: str, headers: Mapping[bytes, bytes]) -> None:
        if self.key is None:
            _refuse_other_sites(headers)
            return
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        given = given.strip() if scheme.lower() == b"bearer" else b""
        if self.is_key(given) or is_public(path):
            return
        if self.is_predict_key(given):
            if not _PREDICTING.fullmatch(path):
                raise ForbiddenError("predict_only", "This key may only ask for predictions.")
        elif not given and self._has_session(headers):
            # A browser sends the cookie by itself, whichever page made the request.
            refuse_other_pages(headers)
        else:
            detail = "Send a valid key, as the header `Authorization: Bearer KEY`."
            raise UnauthorizedError("unauthorized", detail)

    def is_key(self, given: bytes) -> bool:
        return self.key is not None and secrets.compare_digest(given, self.key)

    def is_predict_key(self, given: bytes) -> bool:
        return bool(self.predict_key and secrets.compare_digest(given, self.predict_key))

    @property
    def cookie(self) -> str:
        """Named after the key, since the servers on all of a host's ports share their cookies."""
        return f"gradfit-{self._sign('cookie')[:8]}"

    def session(self, until: float) -> str:
        """A browser's proof that it was given the key. It holds nothing of the key itself."""
        return f"{int(until)}.{self._sign(f'session {int(until)}')}"

    def _has_session(self, headers: Mapping[bytes, bytes]) -> bool:
        given = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(self.cookie, "")
        parts = _SESSION.fullmatch(given)
        if parts is None or (until := int(parts[1])) < time.time():
            return False
        return secrets.compare_digest(given, self.session(until))

    def _sign(self, message: str) -> str:
        return hmac.new(self.key or b"", message.encode(), "sha256").hexdigest()


def refuse_other_pages(headers: Mapping[bytes, bytes]) -> None:
    """A browser names the page's origin in every request that could change something."""
    origin, host = headers.get(b"origin"), headers.get(b"host", b"localhost")
    # The browser's own word still holds where a proxy has changed `Host`.
    if origin is None or headers.get(b"sec-fetch-site") == b"same-origin":
        return
    if origin.partition(b"://")[2].lower() != host.lower():
        raise ForbiddenError("cross_site", "Requests from other sites' pages are refused.")


def _refuse_other_sites(headers: Mapping[bytes, bytes]) -> None:
    """A browser lets any page send requests to loopback, or point its own name there."""
    if not _names_this_machine(headers.get(b"host", b"localhost")):
        raise ForbiddenError(
            "foreign_host",
            "Without a key, the service answers only to localhost and loopback addresses. Set "
            "GRADFIT_API_KEY to reach it by another name.",
        )
    refuse_other_pages(headers)


def configure_access(settings: Settings) -> Access:
    key, predict_key = (
        secret.get_secret_value().strip().encode() if secret else None
        for secret in (settings.api_key, settings.predict_key)
    )
    if key and key == predict_key:
        raise StartupError("invalid_setting", "GRADFIT_PREDICT_KEY must differ from the API key.")
    # A key that only predicts would mean nothing while everything needs none.
    if key or (is_loopback(settings.host) and not predict_key):
        return Access(key or None, predict_key)
    file = settings.data_dir / KEY_FILE
    with FileLock(file.with_suffix(".lock")):
        file.touch(mode=0o600)
        file.chmod(0o600)
        greeting = f"Requests need the API key that is kept in {file}"
        if not file.read_bytes().strip():
            file.write_text(f"{secrets.token_urlsafe(32)}\n")
            greeting += f"\nNew API key, shown this once: {file.read_text().strip()}"
        return Access(file.read_bytes().strip(), predict_key, greeting)
