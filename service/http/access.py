"""Access control: API keys, the dashboard's session cookie, and the checks against other sites."""

import hashlib
import ipaddress
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from filelock import FileLock
from itsdangerous import BadSignature, Signer
from pydantic import SecretStr
from starlette.requests import cookie_parser

from service.errors import ForbiddenError, StartupError, UnauthorizedError
from service.settings import Settings

KEY_FILE = "api-key"
# The dashboard's pages count as public here. They check access themselves, so that they can
# redirect to the sign-in page.
_PUBLIC_PATHS = re.compile(
    r"/|/ui/.*|(/v2)?/health/\w+|/docs|/openapi\.json|/static-offline-docs/.*"
)
_PREDICTION_PATHS = re.compile(r"/predict|/v2(/.*)?|/models/[^/]+/invocations")

# A request's headers as ASGI gives them, with names in lower case.
RawHeaders = Mapping[bytes, bytes]


def is_public(path: str) -> bool:
    """Whether a path needs no key."""
    return _PUBLIC_PATHS.fullmatch(path) is not None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    """A server's access policy.

    With a `key`, a request needs a key or a session cookie. Without one, the server listens on
    loopback, and refuses only the requests that another site's page could make through a browser.
    """

    key: bytes | None
    predict_key: bytes | None
    greeting: str = ""
    """What to tell the operator at start-up about a generated key."""

    def check(self, path: str, headers: RawHeaders) -> None:
        """Raise `UnauthorizedError` or `ForbiddenError` unless the request is allowed."""
        if self.key is None:
            _refuse_foreign_host(headers)
            refuse_other_pages(headers)
            return
        token = _bearer_token(headers)
        if self.is_key(token) or is_public(path):
            return
        if self.is_predict_key(token):
            if not _PREDICTION_PATHS.fullmatch(path):
                raise ForbiddenError("predict_only", "This key may only ask for predictions.")
        elif not token and self._has_session(headers):
            # A browser attaches the cookie whichever site's page makes the request.
            refuse_other_pages(headers)
        else:
            detail = "Send a valid key, as the header `Authorization: Bearer KEY`."
            raise UnauthorizedError("unauthorized", detail)

    def is_key(self, token: bytes) -> bool:
        return self.key is not None and secrets.compare_digest(token, self.key)

    def is_predict_key(self, token: bytes) -> bool:
        if not self.predict_key:
            return False
        return secrets.compare_digest(token, self.predict_key)

    @property
    def cookie(self) -> str:
        """The session cookie's name.

        It depends on the key, because servers on different ports of a host share their cookies.
        """
        suffix = self._signer("cookie name").get_signature("gradfit").decode()[:8]
        return f"gradfit-{suffix}"

    def session(self, until: float) -> str:
        """A session cookie's value: its expiry time, signed with the key."""
        return self._signer("session").sign(str(int(until))).decode()

    def _has_session(self, headers: RawHeaders) -> bool:
        cookies = cookie_parser(headers.get(b"cookie", b"").decode("latin-1"))
        try:
            until = self._signer("session").unsign(cookies.get(self.cookie, ""))
        except BadSignature:
            return False
        return int(until) >= time.time()

    def _signer(self, purpose: str) -> Signer:
        return Signer(
            self.key or b"", salt=purpose, key_derivation="hmac", digest_method=hashlib.sha256
        )


def _bearer_token(headers: RawHeaders) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else b""


def refuse_other_pages(headers: RawHeaders) -> None:
    """Refuse a cross-site request. Browsers send `Origin` whenever one could change something."""
    origin = headers.get(b"origin")
    # `Sec-Fetch-Site` comes from the browser, so it holds even where a proxy has changed `Host`.
    if origin is None or headers.get(b"sec-fetch-site") == b"same-origin":
        return
    _, _, origin_host = origin.partition(b"://")
    if origin_host.lower() != headers.get(b"host", b"localhost").lower():
        raise ForbiddenError("cross_site", "Requests from other sites' pages are refused.")


def _refuse_foreign_host(headers: RawHeaders) -> None:
    """Guard against DNS rebinding, in which another site points its name at loopback."""
    if not _is_loopback_host_header(headers.get(b"host", b"localhost")):
        raise ForbiddenError(
            "foreign_host",
            "Without a key, the service answers only to localhost and loopback addresses. Set "
            "GRADFIT_API_KEY to reach it by another name.",
        )


@lru_cache(maxsize=16)
def _is_loopback_host_header(header: bytes) -> bool:
    without_port = re.sub(r":\d*$", "", header.decode("latin-1"))
    return is_loopback(without_port)


def configure_access(settings: Settings) -> Access:
    """The policy for these settings. If a key is needed and none is set, one is generated."""
    key = _secret_bytes(settings.api_key)
    predict_key = _secret_bytes(settings.predict_key)
    if key and key == predict_key:
        raise StartupError("invalid_setting", "GRADFIT_PREDICT_KEY must differ from the API key.")
    if key:
        return Access(key, predict_key)
    # A prediction key would restrict nothing on a server that needs no key.
    if is_loopback(settings.host) and not predict_key:
        return Access(None, None)

    file = settings.data_dir / KEY_FILE
    greeting = f"Requests need the API key that is kept in {file}"
    with FileLock(file.with_suffix(".lock")):
        file.touch(mode=0o600)
        file.chmod(0o600)
        key = file.read_bytes().strip()
        if not key:
            key = secrets.token_urlsafe(32).encode()
            file.write_bytes(key + b"\n")
            greeting += f"\nNew API key, shown this once: {key.decode()}"
    return Access(key, predict_key, greeting)


def _secret_bytes(secret: SecretStr | None) -> bytes | None:
    return secret.get_secret_value().strip().encode() if secret else None
