"""Off loopback the hub speaks TLS, with the operator's certificate or one of its own."""

import ssl
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shiftbell.addresses import is_loopback
from shiftbell.errors import InvalidError
from shiftbell.private_files import write_private
from shiftbell_hub.access.keys import Keys
from shiftbell_hub.hub import Hub
from shiftbell_hub.store.settings import get_setting, put_setting
from shiftbell_hub.store.transaction import Tx


async def server_context(hub: Hub) -> tuple[ssl.SSLContext | None, str | None]:
    """The context to serve with, if any, and the fingerprint that tokens should carry."""
    options, pin = hub.options, None
    certificate = options.tls_cert
    if certificate is None:
        if options.behind_proxy or is_loopback(options.host):
            return None, None
        pem = (await hub.db.write(_own_certificate, hub.keys)).encode()
        pin = x509.load_pem_x509_certificate(pem).fingerprint(hashes.SHA256()).hex()
        certificate = hub.state_dir / "tls.pem"
        write_private(certificate, pem)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_certificate(context, certificate, options.tls_key)
    return context, pin


def load_certificate(context: ssl.SSLContext, certificate: Path, key: Path | None) -> None:
    try:
        # A failed load leaves a context half changed, so a spare one goes first.
        for each in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), context):
            each.load_cert_chain(certificate, key, password="")  # or OpenSSL would prompt
    except OSError as error:
        raise InvalidError(
            f"{certificate} cannot be used: {error.strerror}. "
            "--tls-cert and --tls-key take a PEM certificate and its own key, unencrypted."
        ) from None


def _own_certificate(tx: Tx, keys: Keys) -> str:
    """Kept in the store, so that every hub and every restore has the same fingerprint."""
    if sealed := get_setting(tx, "certificate"):
        return keys.unseal(sealed)
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Shiftbell hub")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(1970, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC),
    ).sign(key, hashes.SHA256())
    encoding = serialization.Encoding.PEM
    pem = certificate.public_bytes(encoding) + key.private_bytes(
        encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    put_setting(tx, "certificate", keys.seal(pem.decode()))
    return pem.decode()
