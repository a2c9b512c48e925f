"""Imports aiohttp without the system's certificates, which it would load twice and keep.

That is megabytes on a small device. A token with a fingerprint needs none of them, and `Dialer`
loads them itself for one without.
"""

import importlib
import os

_before = os.environ.get("SSL_CERT_FILE")
os.environ["SSL_CERT_FILE"] = os.devnull
try:
    importlib.import_module("aiohttp")
finally:
    if _before is None:
        del os.environ["SSL_CERT_FILE"]
    else:
        os.environ["SSL_CERT_FILE"] = _before
