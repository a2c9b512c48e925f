"""Which proxy the environment names. aiohttp's `trust_env` would also act on ~/.netrc."""

from urllib.request import getproxies, proxy_bypass

from yarl import URL


def proxy_for(url: URL) -> str | None:
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.host_port_subcomponent or ""):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
