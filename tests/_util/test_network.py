"""Proxies, certificates and the edges of HTTP."""

import base64
import gzip
import json
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from tests.support.builders import attempts_by_task, write_task
from tests.support.fake_hango import FakeHango
from tests.support.http_server import Response, StandIn
from tests.support.process import clean_environment
from tests.support.proxies import SocksProxy


def make_certificate(folder):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 -subj /CN=test"
    make += " -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


def server_tls(folder):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(make_certificate(folder), folder / "key.pem")
    return tls


@pytest.mark.parametrize("no_proxy", ["127.0.0.1", "example.com, 127.0.0.0/8"])
def test_proxy_variables_are_followed(run, hango, tmp_path, no_proxy):
    write_task(tmp_path)
    with FakeHango() as proxy:
        run(env={"HTTP_PROXY": proxy.url, "NO_PROXY": "127.1.0.0/16"})
        assert hango.requests == [] and proxy.requests[0].target.startswith(hango.url)

        run(env={"HTTP_PROXY": proxy.url, "NO_PROXY": no_proxy})
        assert len(hango.runs) == len(proxy.runs) == 1


LOGIN, SENT_LOGIN = "m%3Ae:hunter%4022", "Basic " + base64.b64encode(b"m:e:hunter@22").decode()


def test_a_proxy_gets_its_login(run, tmp_path):
    write_task(tmp_path)
    with FakeHango() as proxy:
        run(env={"HTTP_PROXY": proxy.url.replace("//", f"//{LOGIN}@"), "NO_PROXY": ""})

    assert {request.headers["Proxy-Authorization"] for request in proxy.requests} == {SENT_LOGIN}


class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.heads.append(head := self.request.recv(65536).decode())
        if SENT_LOGIN not in head:
            self.request.sendall(b"HTTP/1.1 407 Login\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.leads_to)) as onward:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=self.pump, args=(onward, self.request), daemon=True).start()
            self.pump(self.request, onward)

    def pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)


def test_through_a_tunnel_the_proxy_and_the_server_each_get_only_their_own_secret(cli, tmp_path):
    write_task(tmp_path)
    tls, certificate = server_tls(tmp_path), tmp_path / "cert.pem"

    with FakeHango(tls=tls) as hango, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.heads, proxy.leads_to, proxy.daemon_threads = [], int(hango.url.rpartition(":")[2]), True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        env = hango.env | {"SSL_CERT_FILE": certificate, "NO_PROXY": ""}
        address = f"127.0.0.1:{proxy.server_address[1]}"
        done = cli("run", "--fail-under", 1, env=env | {"HTTPS_PROXY": f"http://{LOGIN}@{address}"})
        refused = cli("run", "--retry-for", "0.1s", env=env | {"HTTPS_PROXY": f"http://me:wrong@{address}"})
        proxy.shutdown()

    assert done.returncode == 0 and proxy.heads[0].startswith("CONNECT")
    assert hango.env["HANGO_EVAL_API_KEY"] not in "".join(proxy.heads)
    assert not any(request.headers["Proxy-Authorization"] for request in hango.requests)
    assert refused.returncode == 3 and "407" in refused.stderr and "wrong" not in refused.stderr


@pytest.mark.parametrize(
    "proxy", ["http://me:hunter22@127.0.0.1:port", "127.0.0.1:99999", "ftp://127.0.0.1:1"]
)
def test_a_bad_proxy_is_named(run, tmp_path, proxy):
    write_task(tmp_path)

    done = run(env={"HTTP_PROXY": proxy})

    assert done.returncode == 2 and "HTTP_PROXY is not a proxy's address" in done.stderr
    assert "hunter22" not in done.stderr


def test_a_socks_proxy_is_used_with_its_login(cli, tmp_path):
    write_task(tmp_path)
    with FakeHango(tls=server_tls(tmp_path)) as hango, SocksProxy(login=("m:e", "hunter@22")) as proxy:
        env = hango.env | {"REQUESTS_CA_BUNDLE": "cert.pem"}
        done = cli("run", "--fail-under", 1, env=env | {"ALL_PROXY": f"socks5://{LOGIN}@{proxy.address}"})
        wrong = {"ALL_PROXY": f"socks5://me:wrong@{proxy.address}"}
        refused = cli("run", "--retry-for", "0.1s", env=env | wrong)

    assert done.returncode == 0 and set(proxy.asked) == {hango.url.removeprefix("https://")}
    assert refused.returncode == 3 and "refused the login" in refused.stderr


def test_a_private_certificate_is_trusted_only_when_a_variable_names_it(cli, tmp_path):
    write_task(tmp_path)
    tls = server_tls(tmp_path)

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


def test_paths_are_quoted_once_and_compressed_replies_are_read_within_the_limit(cli, tmp_path):
    bodies = {"bomb": gzip.compress(b" " * 70_000_000, 1), "broken": b"not gzip"}

    class Compressing(StandIn):
        def handle(self, request):
            hello = gzip.compress(json.dumps({"text": "hello"}).encode())
            return Response(200, bodies.get(request.parts[-1], hello), {"Content-Encoding": "gzip"})

    with Compressing() as server:
        for name, url in {
            "greet": "/café/a%2Fb/{input}?q={input}",
            "bomb": "/bomb",
            "broken": "/broken",
        }.items():
            write_task(
                tmp_path, name, target={"url": url, "body": "{input}", "answer": "text"}, input="50% é/?"
            )
        cli("run", "--base-url", f"{server.url}/v2")

    first = {name: attempts[0] for name, attempts in attempts_by_task(tmp_path).items()}
    assert [first[name]["status"] for name in ("greet", "bomb", "broken")] == ["passed", "error", "error"]
    assert "POST /v2/bomb: the reply is over the limit of 64 MB" in first["bomb"]["reason"]
    quoted = "50%25%20%C3%A9%2F%3F"
    assert f"/v2/caf%C3%A9/a%2Fb/{quoted}?q={quoted}" in [request.target for request in server.requests]
