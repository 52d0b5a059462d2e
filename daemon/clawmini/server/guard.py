"""Admits only programs on this machine that have the workspace's token, and no other site's page."""

import hmac
import re
from collections.abc import Mapping
from functools import lru_cache

from clawmini.errors import ClawminiError
from clawmini.settings.values import is_loopback


@lru_cache(maxsize=16)
def _names_this_machine(host: str) -> bool:
    """Checks the Host header, which gives away a site that points its own name at 127.0.0.1."""
    return is_loopback(re.sub(r":[0-9]+\Z", "", host.lower()).strip("[]"))


def check(headers: Mapping[str, str], given_token: str, token: str) -> None:
    host = headers.get("Host", "")
    if not _names_this_machine(host):
        raise ClawminiError("the Host header must name this machine, as 127.0.0.1 or localhost", 403)
    if headers.get("Origin", f"http://{host}") != f"http://{host}":
        raise ClawminiError("another site's page cannot use this daemon", 403)
    if not (given_token.isascii() and hmac.compare_digest(given_token, token)):
        raise ClawminiError(
            "the URL lacks this workspace's token; `clawmini url PROVIDER` prints the right one", 401
        )
