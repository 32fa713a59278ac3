"""Proxies, certificates and the edges of HTTP."""

import ssl
import subprocess
import sys

import pytest

from tests.support.builders import write_task
from tests.support.fake_hango import FakeHango
from tests.support.http_server import Response
from tests.support.process import clean_environment


def make_certificate(folder):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


@pytest.mark.parametrize("no_proxy", ["127.0.0.1", "example.com, 127.0.0.0/8"])
def test_proxy_variables_are_followed(run, hango, tmp_path, no_proxy):
    write_task(tmp_path)
    with FakeHango() as proxy:
        run(env={"HTTP_PROXY": proxy.url, "NO_PROXY": "127.1.0.0/16"})
        assert hango.requests == [] and proxy.requests[0].target.startswith(hango.url)

        run(env={"HTTP_PROXY": proxy.url, "NO_PROXY": no_proxy})
        assert len(hango.runs) == len(proxy.runs) == 1


@pytest.mark.parametrize(
    "proxy", ["http://me:hunter22@127.0.0.1:port", "127.0.0.1:99999", "socks5://127.0.0.1:1"]
)
def test_a_bad_proxy_is_named(run, tmp_path, proxy):
    write_task(tmp_path)

    done = run(env={"HTTP_PROXY": proxy})

    assert done.returncode == 2 and "HTTP_PROXY is not a proxy's address" in done.stderr
    assert "hunter22" not in done.stderr


def test_a_private_certificate_is_trusted_only_through_ssl_cert_file(cli, tmp_path):
    write_task(tmp_path)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(make_certificate(tmp_path), tmp_path / "key.pem")

    with FakeHango(tls=tls) as hango:
        refused = cli("run", env=hango.env)
        trusted = cli("run", "--fail-under", 1, env=hango.env | {"SSL_CERT_FILE": tmp_path / "cert.pem"})
        missing = cli("run", env=hango.env | {"SSL_CERT_FILE": "gone.pem"})
        wrong = cli("run", env=hango.env | {"SSL_CERT_FILE": "key.pem"})

    assert refused.returncode == 3 and "certificate" in refused.stderr
    assert trusted.returncode == 0
    assert missing.returncode == 2 and "SSL_CERT_FILE: gone.pem cannot be read" in missing.stderr
    assert wrong.returncode == 2 and "SSL_CERT_FILE: key.pem holds no certificate" in wrong.stderr


@pytest.mark.process
def test_a_private_authority_joins_the_public_ones(tmp_path):
    def count(file):
        code = "from hango_eval._util.network import tls_context; print(len(tls_context().get_ca_certs()))"
        env = clean_environment({"SSL_CERT_FILE": file, "SSL_CERT_DIR": ""})
        return int(subprocess.check_output([sys.executable, "-c", code], env=env))

    assert count(make_certificate(tmp_path)) == count("") + 1 > 50


def test_a_long_header_is_read_and_cloudflares_errors_are_retried(cli, tmp_path):
    class BehindCloudflare(FakeHango):
        statuses = iter([520, 522, 524])

        def handle(self, request):
            status = next(self.statuses, None)
            response = Response(status) if status else super().handle(request)
            response.headers = response.headers | {"Set-Cookie": "a=" + "b" * 20_000}
            return response

    write_task(tmp_path)
    with BehindCloudflare() as hango:
        assert cli("run", "--fail-under", 1, env=hango.env).returncode == 0
