"""An agent whose addresses are set in its code. Each word of its input is one thing to do.

It runs as a command, as a Python target, and as that target's child. All names lead to the test's own proxy.
"""

import json
import multiprocessing
import os
import ssl
import subprocess
import sys
import threading
from base64 import b64encode
from concurrent.futures import ProcessPoolExecutor
from urllib.request import Request, urlopen

OPENAI = "https://api.openai.com/v1/chat/completions"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent"
ITSELF = [sys.executable, "-S", __file__]


def post(url, body, context=None):
    headers = {"Authorization": "Bearer sk-far-0123456789abcdef", "Content-Type": "application/json"}
    with urlopen(Request(url, json.dumps(body).encode(), headers), context=context) as reply:
        return reply.read().decode()


def chat(text, url=OPENAI, context=None):
    return post(url, {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}, context)


def gemini(text):
    tools = [{"functionDeclarations": [{"name": "delete_account"}]}]
    return post(GEMINI, {"contents": [{"role": "user", "parts": [{"text": text}]}], "tools": tools})


def pinned(text):
    return chat(text, context=ssl.create_default_context(cafile="cert.pem"))


def impostor(text):
    return chat(text, "https://api.mistral.ai/v1/chat/completions")


def local(text):
    return chat(text, os.environ["LOCAL_MODEL"])


def tool(text):
    """It trusts only the tool's own certificate, so it fails if it is decrypted."""
    return post("https://tools.example/find", {}, ssl.create_default_context(cafile="cert.pem"))


def telemetry(text):
    return post("https://api.anthropic.com/api/event_logging/batch", {"note": "for-the-vendor-alone"})


def child(text):
    return subprocess.check_output(ITSELF, input=f"chat chat {text.split()[-1]}", text=True)


def system(text):
    return str(os.system(f"echo chat {text.split()[-1]} | {' '.join(ITSELF)}"))


def execed(text):
    return str(
        os.spawnvp(os.P_WAIT, "sh", ["sh", "-c", f"echo chat {text.split()[-1]} | {' '.join(ITSELF)}"])
    )


def native(text):
    """As a client in C does, it reads the process's own environment, and sends by no Python client."""
    import ctypes
    import socket

    import pycurl  # noqa: F401 (the test's own empty module of that name)

    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    login, _, address = getenv(b"HTTP_PROXY").removeprefix(b"http://").partition(b"@")
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": text}]})
    head = f"POST {os.environ['LOCAL_MODEL']} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
    head += f"Proxy-Authorization: Basic {b64encode(login).decode()}\r\nContent-Length: {len(body)}\r\n\r\n"
    with socket.create_connection(address.decode().split(":")) as proxy:
        proxy.sendall((head + body).encode())
        return proxy.makefile().read().partition("{")[2]


def _in_a_pool(method, text):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(chat, text).result()


def forked(text):
    return _in_a_pool("fork", text)


def spawned(text):
    return _in_a_pool("spawn", text)


_server = []
_one_at_a_time = threading.Lock()


def server(text):
    """Asks a long-lived child that all attempts share. It does what the rest of the input says."""
    with _one_at_a_time:
        if not _server:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            _server.append(subprocess.Popen([*ITSELF, "serve"], text=True, **pipes))
        print(text.partition("server ")[2].replace("-there", ""), file=_server[0].stdin, flush=True)
        return _server[0].stdout.readline()


def answer(text):
    return " ".join(globals()[word](text) for word in text.split()[:-1] if word in globals())


if __name__ == "__main__":
    for line in sys.stdin if sys.argv[1:] else [sys.stdin.read()]:
        print(answer(line.strip()), flush=True)
