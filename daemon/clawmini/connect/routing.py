"""Finds the gateway URL that leads to where a client's route leads now."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from clawmini.connect.client import GOOGLE, Client, Route
from clawmini.errors import ClawminiError
from clawmini.settings.values import Provider

GATEWAY_URL = re.compile(r"(http://127\.0\.0\.1:\d+/)[0-9a-f]{32}/")
_PLAIN_URL = re.compile(r"https?://([\w.-]+|\[[\da-fA-F]*:[\da-fA-F:]+\])(:\d+)?(/[^\s?#]*)?")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


class Gateway(NamedTuple):
    """A workspace's gateway, and the providers that it can reach."""

    url: str  # with the token
    providers: Mapping[str, Provider]

    def serves(self, url: str) -> bool:
        return _normal(url).startswith(f"{self.url}/")

    def url_for(self, provider: Provider, client: str, path: str = "") -> str:
        """Returns the gateway URL for a provider. If it names a client, only that client is stamped."""
        return f"{self.url}/{provider.name}{'@' * bool(client)}{client}{path}"

    def find(self, url: str) -> tuple[Provider, str] | None:
        """Returns the provider that a base URL belongs to, and the path that is left over."""
        url = _normal(url)
        if self.serves(url):
            name, slash, rest = url.removeprefix(f"{self.url}/").partition("/")
            provider = self.providers.get(name.partition("@")[0])
            return provider and (provider, slash + rest)
        found = [
            (each, path) for each in self.providers.values() if (path := _path_under(each, url)) is not None
        ]
        return min(found, key=lambda pair: len(pair[1]), default=None)


def client_named_in(url: str) -> str:
    """Returns the one client that a gateway URL stamps, or "" if it stamps all."""
    found = re.match(rf"{GATEWAY_URL.pattern}[^/@]+@([^/]+)", _normal(url))
    return found[2] if found else ""


def _normal(url: str) -> str:
    return re.sub(r"://localhost(?=[:/]|$)", "://127.0.0.1", url.strip().rstrip("/"))


def _path_under(provider: Provider, url: str) -> str | None:
    """Returns what follows the provider's URL in another, or None if that leads elsewhere.

    A final /v1 can be on either or both, as the gateway sends it once.
    """
    url, base = _normal(url), _normal(provider.base_url)
    if provider.name == "gemini" and url in (GOOGLE, f"{GOOGLE}/v1beta"):  # its native API
        return url.removeprefix(GOOGLE)
    root = base.removesuffix("/v1")
    is_under = url == root or f"{url}/".startswith(f"{base}/")
    return url.removeprefix(root) if is_under and re.fullmatch(r"[\w./~-]*", url[len(root) :]) else None


class Plan(NamedTuple):
    """How to put a client through the gateway."""

    urls: dict[Route, str]  # the new URL of each route that needs one
    providers: list[Provider]  # those that the workspace lacks; only `connect` adds any
    problems: list[str]  # why other routes stay as they are


def plan_routes(client: Client, gateway: Gateway, named: Provider | None = None) -> Plan:
    """Decides on each of a client's routes, and refuses if none would go through the gateway."""
    plan, routes = Plan({}, [], []), client.routes()
    if named:
        gateway = gateway._replace(providers={named.name: named})
        routes = _routes_to(named, routes, gateway)
    for route in routes:
        url = route.url.value
        if _is_in_place(route, client, gateway) or not (url or route.obstacle):
            continue
        if problem := _obstacle(route, client, gateway):
            plan.problems.append(f"{route.name}: {problem}" if len(routes) > 1 else problem)
            continue
        if (found := gateway.find(url)) is None:
            plan.providers.append(new := _new_provider(route, gateway))
            gateway, found = gateway._replace(providers={**gateway.providers, new.name: new}), (new, "")
        plan.urls[route] = gateway.url_for(found[0], client.name, found[1])
    plan.problems[:] = dict.fromkeys(plan.problems)
    if not (plan.urls or any(_is_in_place(route, client, gateway) for route in routes)):
        why = "; ".join(plan.problems) or client.no_route
        raise ClawminiError(f"cannot put {client.name or 'this command'} through the gateway: {why}")
    _check_proxy(client)
    return plan


def _is_in_place(route: Route, client: Client, gateway: Gateway) -> bool:
    """Tells whether a route already uses the gateway. For `connect`, the URL must be in a file."""
    url = route.url
    is_for_another = client.name and client_named_in(url.value) not in ("", client.name)
    is_temporary = client.launch.to_connect and not os.path.isfile(url.source)
    return gateway.serves(url.value) and not (is_for_another or is_temporary)


def _routes_to(named: Provider, routes: list[Route], gateway: Gateway) -> list[Route]:
    """Returns the routes that `--provider` stands for. It can replace a default, but no URL that was set."""
    api = "anthropic" if named.api == "anthropic" else "openai"
    there = [route for route in routes if gateway.find(route.url.value)]
    # If one route already leads to this provider, the client's other URLs belong to other providers.
    rest = [r for r in routes if r.api == api and r not in there and not (there and r.url.value)]
    if other := next((route for route in rest if not route.url.is_default), None):
        raise ClawminiError(f"{other.url} does not lead to {named.name}; change it, or drop --provider")
    if not (there or rest):
        raise ClawminiError(f"this client is not set up for {named.name}; set it up, or drop --provider")
    return there + [route._replace(url=route.url._replace(value=named.base_url)) for route in rest]


def _obstacle(route: Route, client: Client, gateway: Gateway) -> str:
    """Says why a route cannot be pointed at the gateway, if it cannot."""
    url, is_known = route.url, gateway.find(route.url.value) is not None
    if route.obstacle:
        return route.obstacle
    if GATEWAY_URL.match(_normal(url.value)) and not (is_known and gateway.serves(url.value)):
        return f"{url} points to the gateway of another workspace, or to an old port"
    if not (is_known or _PLAIN_URL.fullmatch(url.value.strip())):
        return f"{url} is not a plain URL; it must be http or https, with no password or query"
    if client.launch.to_connect:
        if (other := client_named_in(url.value)) not in ("", client.name):
            return f"{url} is connected for {other}; use `clawmini run -- {client.name}`"
        is_editable = url.is_default or (os.path.isfile(url.source) and not url.is_managed)
        hint = f"move it to the client's settings, or use `clawmini run -- {client.name}`"
        return "" if is_editable else f"{url} is not in a file of yours; {hint}"
    if is_known:
        return ""
    new = _new_provider(route, gateway)
    entry = f'"{new.name}": {{"baseUrl": "{new.base_url}"}}'
    return f'it uses a URL that no provider has; add {entry} to "providers" in clawmini\'s settings.json'


def _new_provider(route: Route, gateway: Gateway) -> Provider:
    """Returns a provider for a route that has none, named after its host."""
    parts = urlsplit(route.url.value.strip())
    stem = re.sub(r"[^a-z0-9]+", "-", parts.netloc.lower().removeprefix("api.")).strip("-")[:60]
    names = (f"{stem}-{number}" if number > 1 else stem for number in range(1, len(gateway.providers) + 2))
    api = "anthropic" if "anthropic" in route.name.lower() else "openai-chat"
    return Provider(
        next(name for name in names if name not in gateway.providers), api, parts.geturl().rstrip("/")
    )


def without_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns both spellings of NO_PROXY with loopback added, so that no proxy sees the key or the token."""
    variables = {}
    for name in ("NO_PROXY", "no_proxy"):
        listed = environment.get(name) or environment.get(name.swapcase(), "")  # keep the other's hosts
        hosts = [host.strip() for host in listed.split(",") if host.strip()]
        loopback = [] if hosts == ["*"] else ["127.0.0.1", "localhost"]
        variables[name] = ",".join(dict.fromkeys(hosts + loopback))
    return variables


def _check_proxy(client: Client) -> None:
    """Refuses if the client would send its requests for the gateway to a proxy, unencrypted."""
    proxies = (client.variable(spelling) for name in _PROXIES for spelling in (name, name.lower()))
    lists = [found.value for name in ("NO_PROXY", "no_proxy") if (found := client.variable(name))]
    is_exempt = lists and all(hosts == "*" or "127.0.0.1" in re.split(r"[,\s]+", hosts) for hosts in lists)
    if (proxy := next(filter(None, proxies), None)) and not is_exempt:
        raise ClawminiError(f"{proxy} would get the API key unencrypted; add 127.0.0.1 to NO_PROXY there")
