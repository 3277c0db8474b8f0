"""The worker's own HTTP calls trust what boto3 trusts, and say why when they fail."""

import asyncio
import ssl
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sqsjobs import connections
from sqsjobs.errors import Unavailable
from tests.infra.serving import serving

PEM = serialization.Encoding.PEM


def certificate(name, key, signing_key, extension):
    """Like those of many proxies, it lacks extensions that Python 3.13 requires by default."""
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    )
    signed = builder.add_extension(extension, critical=False).sign(signing_key, hashes.SHA256())
    return signed.public_bytes(PEM)


@contextmanager
def tls_server(folder, certified_address):
    """Serve empty replies, and write the certificate's authority to `authority.pem`."""
    authority_key = ec.generate_private_key(ec.SECP256R1())
    key = ec.generate_private_key(ec.SECP256R1())
    is_authority = x509.BasicConstraints(ca=True, path_length=None)
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address(certified_address))])
    (folder / "authority.pem").write_bytes(
        certificate("authority", authority_key, authority_key, is_authority)
    )
    (folder / "server.pem").write_bytes(
        certificate("server", key, authority_key, address)
        + key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    with serving(lambda *request: (200, {}, {}), tls=context) as url:
        yield url


def receive_as_the_worker_does(url):
    async def receive():
        connection = connections.get().open_async()
        try:
            return await connection.receive(f"{url}/1/mail", limit=1, wait=0, lease=1)
        finally:
            await connection.close()

    return asyncio.run(receive())


def test_a_certificate_that_boto3_accepts_is_accepted(tmp_path, monkeypatch):
    create_default_context = ssl.create_default_context

    def as_in_python_3_13(*arguments, **options):
        context = create_default_context(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    with tls_server(tmp_path, "127.0.0.1") as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        assert connections.get().receive(f"{url}/1/mail", limit=1, wait=0, lease=1) == []
        assert receive_as_the_worker_does(url) == []


@pytest.mark.parametrize(
    ("address", "trusted", "reason"),
    [("127.0.0.1", False, "unable to get local issuer"), ("127.0.0.2", True, "address mismatch")],
)
def test_a_bad_certificate_is_refused_with_the_reason(
    tmp_path, monkeypatch, address, trusted, reason
):
    with tls_server(tmp_path, address) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        if trusted:
            monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))
        with pytest.raises(Unavailable, match=reason):
            receive_as_the_worker_does(url)


def test_a_proxys_refusal_is_reported_without_its_password(monkeypatch):
    with serving(lambda *request: (407, {}, b"")) as proxy:
        monkeypatch.setenv("https_proxy", proxy.replace("//", "//user:hunter2@"))
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.setenv("AWS_ENDPOINT_URL", "https://127.0.0.1:9")
        with pytest.raises(Unavailable, match="the proxy answered with status 407") as error:
            receive_as_the_worker_does("https://127.0.0.1:9")
    assert "hunter2" not in str(error.value)
