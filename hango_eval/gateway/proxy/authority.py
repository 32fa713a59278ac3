"""The certificate authority of one run. No private key of its making is ever written to disk."""

import datetime
import ipaddress
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
# Wide, since an agent's tests may set its clock to another year. The key is gone when the run ends.
_VALIDITY = datetime.timedelta(days=3650)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


@contextmanager
def _path_in_memory(data: bytes) -> Iterator[str]:
    """The ssl module reads keys only from a path. This one is a pipe's, and can be read once."""
    reading, writing = os.pipe()
    try:
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(data)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)


class Authority:
    """Signs a certificate for each host that the proxy decrypts. The proxy makes one for a run."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        # A name of its own, so that no client mistakes it for another run's authority.
        self._name = _name(f"hango-eval run {os.urandom(4).hex()}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        self.certificate = self._sign(self._name, self._key, host=None)
        """In PEM form, for the agent's processes to trust."""

    def context_for(self, host: str) -> ssl.SSLContext:
        """What a server needs to answer as `host`."""
        if host not in self._contexts:
            key = ec.generate_private_key(ec.SECP256R1())
            certificate = self._sign(_name("hango-eval proxy"), key, host)
            secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(["http/1.1"])
            with _path_in_memory(certificate) as certificate_path, _path_in_memory(secret) as key_path:
                context.load_cert_chain(certificate_path, key_path)
            self._contexts[host] = context
        return self._contexts[host]

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, host: str | None) -> bytes:
        """Without a host, the authority's own certificate. Python 3.13 insists on each extension here."""
        now = datetime.datetime.now(datetime.UTC)
        is_authority = host is None
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - _VALIDITY)
            .not_valid_after(now + _VALIDITY)
            .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
            .add_extension(_key_usage(signs_certificates=is_authority), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        )
        if host is not None:
            issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
            builder = (
                builder.add_extension(issuer, critical=False)
                .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
                .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
