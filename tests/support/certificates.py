"""A throwaway authority, and a certificate from it that suits a loopback server or a client."""

from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization


@dataclass
class Certificates:
    ca: Path
    cert: Path
    key: Path


def certificates(folder):
    folder.mkdir(parents=True, exist_ok=True)
    files = Certificates(folder / "ca.pem", folder / "cert.pem", folder / "key.pem")
    authority = trustme.CA()
    issued = authority.issue_cert("localhost", "127.0.0.1")
    authority.cert_pem.write_to_path(files.ca)
    issued.cert_chain_pems[0].write_to_path(files.cert)
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = serialization.PrivateFormat.PKCS8  # the only form that Java reads
    files.key.write_bytes(key.private_bytes(serialization.Encoding.PEM, pkcs8, serialization.NoEncryption()))
    return files
