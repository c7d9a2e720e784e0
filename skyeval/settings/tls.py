"""Reads the certificate files that the environment names."""

import ssl
from pathlib import Path
from typing import Literal

from skyeval.model import UserError
from skyeval.settings.environment import Settings, variable

Side = Literal["tls", "oap_tls", "kafka_tls"]  # skyeval's listeners, then its two clients


def tls_context(settings: Settings, side: Side) -> ssl.SSLContext:
    """A file that cannot be used raises a UserError that names its variable."""
    serving = side == "tls"
    ca, cert, key = _fields(side)
    try:
        purpose = ssl.Purpose.CLIENT_AUTH if serving else ssl.Purpose.SERVER_AUTH
        context = ssl.create_default_context(purpose, cafile=getattr(settings, ca))
    except OSError as error:
        raise UserError(f"{variable(ca)} must name a readable file of PEM certificates: {error}") from None
    if serving and settings.tls_client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    if getattr(settings, cert):
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(getattr(settings, cert), getattr(settings, key), password="")
        except OSError as error:
            raise UserError(
                f"{variable(cert)} and {variable(key)} must name a readable PEM certificate"
                f" and its own unencrypted key: {error}"
            ) from None
    return context


def pem_files(settings: Settings, side: Side) -> list[bytes | None]:
    """The authority, certificate and key for gRPC, which would not say what is wrong with them."""
    tls_context(settings, side)
    paths: list[Path | None] = [getattr(settings, field) for field in _fields(side)]
    return [path.read_bytes() if path else None for path in paths]


def _fields(side: Side) -> tuple[str, str, str]:
    return "tls_client_ca" if side == "tls" else f"{side}_ca", f"{side}_cert", f"{side}_key"
