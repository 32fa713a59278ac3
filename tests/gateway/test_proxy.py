"""The forward proxy: commands whose address is set in their code, and a Python agent's child processes.

Vendors' names are answered on loopback, by a proxy that stands for the user's own.
"""

import json
import shutil
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from websockets.sync.server import serve

from tests.gateway.shop import SHIPPED
from tests.support.http_server import Response, StandIn
from tests.support.model_replies import Say
from tests.support.proxies import ConnectProxy, SocksProxy
from tests.support.scripted_model import ScriptedModel

COMMAND = {"command": [sys.executable, "-S", "far.py"]}
PYTHON = "far.py:answer"
VENDORS = ("api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com")
NEVER = {"kind": "tool_not_called", "value": "delete_account"}
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="needs Node")


class Tools(StandIn):
    def handle(self, request):
        return Response(200, {"status": "shipped"})


def script(asked):
    if "delete_account" in asked.tools:
        return Say(calls=[("delete_account", {})], input_tokens=90_000)
    return "It is shipped."


@pytest.fixture
def far(shop):
    """A shop whose agent reaches the vendors only through `upstream`, under a private certificate."""
    shutil.copy(Path(__file__).with_name("far_agent.py"), shop.root / "far.py")
    names = ",".join(["IP:127.0.0.1", *(f"DNS:{host}" for host in (*VENDORS, "tools.example"))])
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    )
    make += f" -subj /CN=test -days 2 -addext subjectAltName={names}"
    make += " -addext keyUsage=digitalSignature,keyCertSign"
    subprocess.run(make.split(), cwd=shop.root, capture_output=True, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(shop.root / "cert.pem", shop.root / "key.pem")
    shop.model.script = script
    with ScriptedModel(script, key=None, tls=tls) as shop.vendor, Tools(tls) as shop.tools:
        # The certificate does not cover Mistral's name.
        shop.servers = dict.fromkeys((*VENDORS, "api.mistral.ai"), shop.vendor) | {
            "tools.example": shop.tools
        }
        with ConnectProxy(shop.servers, ("me", "upstream-secret")) as shop.upstream:
            proxy = f"http://me:upstream-secret@{shop.upstream.address}"
            shop.env = {"HTTPS_PROXY": proxy, "SSL_CERT_FILE": shop.root / "cert.pem"}
            yield shop


def add(shop, target, *checks, **inputs):
    for name, words in inputs.items():
        shop.task(name, *checks, target=target, input=f"{words} {name}-order")


def tokens(shop):
    return {name: {attempt["tokens"] for attempt in task["attempts"]} for name, task in shop.tasks.items()}


def written(shop):
    return b"".join(path.read_bytes() for path in shop.results.rglob("*") if path.is_file()).decode("latin-1")


def test_a_command_that_routes_with_one_vendor_and_acts_with_another_is_seen_whole(far):
    add(far, COMMAND, NEVER, {"kind": "max_tokens", "value": 1000}, both="chat gemini")
    far.run(env=far.env | {"NO_PROXY": "internal.example"})

    assert [check["score"] for check in far.attempt("both")["checks"]] == [0, 0]
    assert far.attempt("both")["tokens"] > 90_000
    assert not any(request.headers["Proxy-Authorization"] for request in far.vendor.requests)


def test_only_models_are_read_and_they_replay(far):
    far.upstream.ports["api.anthropic.com"] = far.upstream.ports["tools.example"]
    add(far, COMMAND, mixed="chat tool telemetry", plain="local")
    env = far.env | {"LOCAL_MODEL": f"{far.model.url}/elsewhere/chat/completions"}
    far.model.key = None
    far.record("--repeat", 2, "--max-attempts", 2, env=env)

    assert tokens(far) == {"mixed": {37}, "plain": {37}}
    assert {request.path for request in far.tools.requests} == {"/find", "/api/event_logging/batch"}
    assert "tools.example is taken for a tool's host" in written(far)
    assert "event_logging" not in written(far) and "for-the-vendor-alone" not in written(far)

    far.vendor.asked.clear()
    far.gate(env=env)
    assert far.cleared == {"mixed", "plain"} and not far.vendor.asked and not far.model.asked

    said = far.cli("doctor", "--only", "mixed", env=env).stdout
    assert "their traffic: tools.example. Every attempt and every replay will contact them again" in said


def test_a_python_agents_children_are_seen_and_replayed(far):
    add(far, PYTHON, popen="chat child", shell="chat system execed", fork="chat forked", spawn="chat spawned")
    far.record("--repeat", 2, "--max-attempts", 2, "--concurrency", 1, env=far.env)
    assert tokens(far) == {"popen": {111}, "shell": {111}, "fork": {74}, "spawn": {74}}

    far.vendor.asked.clear()
    far.gate(env=far.env)
    assert far.cleared == set(far.tasks) and not far.vendor.asked


def test_a_client_in_native_code_is_seen_beside_pythons_own(far):
    (far.root / "pycurl.py").touch()
    far.model.key = None
    add(far, PYTHON, both="chat native")
    far.run(env=far.env | {"LOCAL_MODEL": f"{far.model.url}/v1/chat/completions"})

    assert tokens(far) == {"both": {74}}


def test_a_child_that_attempts_share_costs_them_nothing(far):
    add(far, PYTHON, first="chat server chat-there", second="chat server chat-there")
    add(far, PYTHON, third="chat server tool-there")
    far.record("--repeat", 2, "--max-attempts", 2, "--concurrency", 1, env=far.env)
    assert tokens(far) == {"first": {74}, "second": {74}, "third": {37}}

    far.vendor.asked.clear()
    far.gate("--concurrency", 1, env=far.env)
    assert far.cleared == set(far.tasks) and not far.vendor.asked


def test_the_workers_own_requests_go_direct_and_doctor_names_their_hosts(far):
    (far.root / "own.py").write_text(
        "import far, os\ndef answer(text):\n"
        "    far.answer('child tool own')\n"
        "    return os.environ['HTTPS_PROXY'].rpartition('@')[2]\n"
    )
    far.task("own", target="own.py:answer")

    said = far.cli("doctor", env=far.env).stdout

    assert far.upstream.address in said and "their traffic: tools.example." in said and "74 tokens" in said


def test_a_client_that_refuses_our_certificate_is_tunnelled_and_the_view_is_incomplete(far):
    add(far, COMMAND, works="pinned")
    add(far, COMMAND, NEVER, never="local pinned")
    far.model.key = None
    env = far.env | {"LOCAL_MODEL": f"{far.model.url}/v1/chat/completions"}
    far.run("--replay", "--repeat", 2, env=env, exits=3)

    assert [(a["status"], a["tokens"]) for a in far.tasks["works"]["attempts"]] == [("passed", None)] * 2
    assert "api.openai.com pass unread" in far.attempt("never")["reason"]
    assert far.said.count("a client refused the gate's certificate") == 1
    assert not any(task["replay"].get("recording") for task in far.tasks.values())
    assert "the view is incomplete" in far.cli("doctor", "--only", "works", env=env).stdout


@needs_node
def test_a_client_that_refuses_only_after_the_handshake_is_tunnelled_too(far):
    (far.root / "pinned.cjs").write_text("""
const proxy = new URL(process.env.HTTPS_PROXY);
const headers = {"Proxy-Authorization": "Basic " + btoa(`${proxy.username}:${proxy.password}`)};
const tunnel = {method: "CONNECT", path: "api.openai.com:443", headers};
require("http").request({host: proxy.hostname, port: proxy.port, ...tunnel})
  .on("connect", (_, socket) => {
    const options = {socket, servername: "api.openai.com", ca: require("fs").readFileSync("cert.pem")};
    const secure = require("tls").connect(options, () => { console.log("shipped"); secure.destroy(); });
  }).end();
""")
    far.task("node", target={"command": ["node", "pinned.cjs"]})
    far.run(env=far.env)

    assert [attempt["status"] for attempt in far.tasks["node"]["attempts"]] == ["passed"]


def test_a_host_that_cannot_be_verified_gets_nothing(far):
    add(far, COMMAND, wrong="impostor")
    far.run(env=far.env, exits=None)

    assert far.attempt("wrong")["status"] != "passed" and not far.vendor.requests
    assert "api.mistral.ai: the gate could not verify its certificate" in far.said


PROBE = r"""
import base64, far, json, os, pathlib, socket, sys, tempfile
login, _, address = os.environ["HTTPS_PROXY"].removeprefix("http://").partition("@")
host, port = address.split(":")

def status(request, login):
    header = f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}"
    with socket.create_connection((host, int(port))) as proxy:
        proxy.sendall(f"{request} HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n".encode())
        return int(proxy.recv(99).split()[1])

statuses = [status("CONNECT tools.example:443", given) for given in (login, "", login[:-1])]
statuses += [status(f"GET {sys.argv[1]}", ""), status("GET /guess/OPENAI_BASE_URL/v1/models", "")]
statuses += [status("CONNECT tools.example:99999", login)]
far.chat("so that a host's key is made")
files = [path for path in pathlib.Path(tempfile.gettempdir()).rglob("*") if path.is_file()]
keys = [path.name for path in files if b"PRIVATE KEY" in path.read_bytes()]
print(json.dumps([host, statuses, keys, os.environ["NO_PROXY"], login.partition(":")[2]]))
"""


def test_the_proxy_wants_its_password_and_leaves_no_key_or_file(far):
    (far.root / "probe.py").write_text(PROBE)
    (far.root / "tmp").mkdir()
    command = [sys.executable, "probe.py", far.model.url]
    far.task("probe", {"kind": "final_matches", "value": "."}, target={"command": command})
    far.run(env=far.env | {"TMPDIR": far.root / "tmp", "NO_PROXY": "internal.example,.anthropic.com"})

    *found, password = json.loads(far.attempt("probe")["final_text"])
    assert found[:3] == ["127.0.0.1", [200, 407, 407, 407, 404, 400], []]
    assert found[3] == "internal.example" and len(password) != 32
    assert not far.model.requests and not list((far.root / "tmp").iterdir())


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_an_agents_socks_proxy_is_kept(far):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Find it"}]})
    urls = ("https://api.openai.com/v1/chat/completions", "https://tools.example/find")
    far.task("curl", target={"command": ["curl", "-sS", "--fail-early", "-d", body, *urls]})
    with SocksProxy(far.servers) as socks:
        far.run(env={"ALL_PROXY": f"socks5h://{socks.address}", "CURL_CA_BUNDLE": far.root / "cert.pem"})

    assert (far.attempt("curl")["status"], far.attempt("curl")["tokens"]) == ("passed", 37)
    assert socks.asked == ["api.openai.com:443", "tools.example:443"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_which_cannot_log_in_to_our_proxy_keeps_its_own(far):
    flags = ["--headless", "--no-sandbox", "--ignore-certificate-errors", "--disable-background-networking"]
    # Should it miss the proxy, it can look up no name.
    flags += [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={far.root}/profile",
    ]
    far.task("browser", target={"command": ["chromium", *flags, "--dump-dom", "https://tools.example/page"]})
    with ConnectProxy(far.servers) as own:
        far.run(env={"HTTPS_PROXY": f"http://{own.address}"})

    assert far.attempt("browser")["status"] == "passed"


def test_a_stale_all_proxy_that_the_agent_ignores_does_no_harm(shop):
    shop.task("one", target={"command": [sys.executable, "-S", "agent.py"]})
    with SocksProxy() as gone:
        pass
    shop.run(env={"ALL_PROXY": f"socks5://{gone.address}"})

    assert (shop.attempt("one")["status"], shop.attempt("one")["tokens"]) == ("passed", 74)


@needs_node
def test_certificates_in_a_variable_of_one_client_are_kept(far):
    shutil.copy(Path(__file__).with_name("azure_agent.mjs"), far.root)
    far.task("node", target={"command": ["node", "azure_agent.mjs"]})
    far.run(env={"OPENAI_BASE_URL": f"{far.vendor.url}/v1", "NODE_EXTRA_CA_CERTS": far.root / "cert.pem"})
    assert (far.attempt("node")["status"], far.attempt("node")["tokens"]) == ("passed", 37)

    far.task("node", target="chat", agent={"model": "gpt-4o"})
    far.run(
        env={"HANGO_EVAL_CHAT_BASE_URL": f"{far.vendor.url}/v1", "REQUESTS_CA_BUNDLE": far.root / "cert.pem"}
    )
    assert far.attempt("node")["status"] == "passed"


@needs_node
@pytest.mark.parametrize("endpoint", ["in-code", "by-variable", "by-a-variable-that-the-agent-sets"])
def test_azures_key_never_goes_to_openai(far, endpoint):
    shutil.copy(Path(__file__).with_name("azure_agent.mjs"), far.root)
    far.task("azure", target={"command": ["node", "azure_agent.mjs", endpoint]})
    far.model.key = None
    variable = "AZURE_OPENAI_ENDPOINT" if endpoint == "by-variable" else "MY_ENDPOINT"
    far.run(env=far.env | {variable: far.model.url, "OPENAI_BASE_URL": ""})

    assert [attempt["status"] for attempt in far.tasks["azure"]["attempts"]] == ["passed"]
    assert len(far.model.asked) == 1 and not far.upstream.asked


def test_a_websocket_closes_with_its_own_code(shop):
    (shop.root / "talk.py").write_text(
        "import os\nfrom websockets.sync.client import connect\n"
        "with connect('ws' + os.environ['OPENAI_BASE_URL'][4:] + '/realtime') as socket:\n"
        "    try:\n        socket.recv()\n"
        "    except Exception:\n        print('shipped', socket.close_code, socket.close_reason)\n"
    )
    shop.task("talk", SHIPPED, target={"command": [sys.executable, "talk.py"]})
    with serve(lambda peer: peer.close(1013, "try later"), "127.0.0.1", 0) as busy:
        threading.Thread(target=busy.serve_forever, daemon=True).start()
        shop.run(env={"OPENAI_BASE_URL": f"http://127.0.0.1:{busy.socket.getsockname()[1]}/v1"})

    assert shop.attempt("talk")["final_text"] == "shipped 1013 try later"


def test_an_agent_that_starts_no_program_of_its_own_starts_no_proxy(shop):
    (shop.root / "quiet.py").write_text(
        "import agent, subprocess\ndef answer(text):\n"
        "    subprocess.run(['uname'])\n    return agent.converse(text, {}, '')\n"
    )
    shop.task("one", target="quiet.py:answer")
    shop.run(env={"PYTHONPROFILEIMPORTTIME": 1})

    assert "gateway.observer" in shop.said and "cryptography" not in shop.said


BOTO = """
import boto3
def answer(text):
    messages = [{"role": "user", "content": [{"text": text}]}]
    model = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    events = boto3.Session().client("bedrock-runtime").converse_stream(modelId=model, messages=messages)
    deltas = [event["contentBlockDelta"] for event in events["stream"] if "contentBlockDelta" in event]
    return "".join(each["delta"]["text"] for each in deltas)
if __name__ == "__main__":
    print(answer(input()))
"""


def test_bedrock_is_read_and_replayed_with_its_signed_host_and_path_intact(shop, frameworks_python):
    (shop.root / "aws.py").write_text(BOTO)
    shop.model.script = lambda asked: "It is shipped."
    shop.task("hooked", target="aws.py:answer")
    shop.task("proxied", target={"command": [str(frameworks_python), "aws.py"]})
    options = ("--python", frameworks_python, "--repeat", 2, "--max-attempts", 2)
    env = shop.model.bedrock_env | {"NO_PROXY": "127.0.0.1"}

    shop.record(*options, env=env)
    assert tokens(shop) == {"hooked": {37}, "proxied": {37}}
    assert len({(request.target, request.headers["Host"]) for request in shop.model.requests}) == 1

    shop.gate(*options, env=env)
    assert shop.cleared == set(shop.tasks) and not shop.model.asked
