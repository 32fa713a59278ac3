"""The binary framing of AWS's streams."""

import base64
import struct
import zlib
from collections.abc import Iterator, Sequence

from hango_eval._util import jsonio
from hango_eval.llm.framing import Frame, Framing, broke_off, compact_json

# The status that an exception in a stream stands for. Any other is an outage.
_STATUS_OF = {"validationException": 400, "throttlingException": 429, "modelTimeoutException": 408}

_PRELUDE = struct.Struct(">III")
_STRING_HEADER = 7
_HEADER_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""By the code of a header's type. Bytes and strings, 6 and 7, begin with their own length."""


class EventStream(Framing):
    """AWS's binary frames: the total length, the headers' length, a CRC, the headers, JSON and another CRC.

    A frame's document is `{its event: its JSON}`, as botocore gives it, or the JSON inside a `chunk`.
    """

    content_type = "application/vnd.amazon.eventstream"

    def split(self, body: bytes) -> Iterator[Frame]:
        start = 0
        while start < len(body):
            if len(body) - start < _PRELUDE.size:
                raise broke_off()
            length, headers_length, checksum = _PRELUDE.unpack_from(body, start)
            if checksum != zlib.crc32(body[start : start + 8]) or length < _PRELUDE.size + headers_length + 4:
                raise ValueError("a frame's lengths are wrong")
            frame = body[start : start + length]
            if len(frame) < length:
                raise broke_off()
            if zlib.crc32(frame[:-4]) != int.from_bytes(frame[-4:]):
                raise ValueError("a frame's checksum is wrong")
            payload_start = _PRELUDE.size + headers_length
            yield _unwrapped(_read_headers(frame[_PRELUDE.size : payload_start]), frame[payload_start:-4])
            start += length

    def join(self, frames: Sequence[Frame]) -> bytes:
        return b"".join(map(_wrapped, frames))


def _read_headers(data: bytes) -> dict[str, str]:
    headers = {}
    at = 0
    while at < len(data):
        name = data[at + 1 : at + 1 + data[at]]
        at += 1 + len(name)
        kind = data[at]
        at += 1
        size = _HEADER_SIZES.get(kind)
        if size is None:
            size = int.from_bytes(data[at : at + 2])
            at += 2
        if kind == _STRING_HEADER:
            headers[name.decode()] = data[at : at + size].decode()
        at += size
    return headers


def _unwrapped(headers: dict[str, str], payload: bytes) -> Frame:
    if headers.get(":message-type", "event") != "event":
        kind = headers.get(":exception-type") or headers.get(":error-code") or ""
        fields = jsonio.parse(payload or b"{}")
        message = fields.get("message") or fields.get("Message") or headers.get(":error-message") or kind
        return Frame("error", {"type": kind, "code": _STATUS_OF.get(kind, 500), "message": message})
    event = headers[":event-type"]
    document = jsonio.parse(payload)
    if event == "chunk":
        return Frame(event, jsonio.parse(base64.b64decode(document["bytes"])))
    return Frame(event, {event: document})


def _wrapped(frame: Frame) -> bytes:
    event, document = frame
    headers = {":event-type": event, ":message-type": "event"}
    if event == "error":
        headers = {":exception-type": document["type"], ":message-type": "exception"}
        payload = {"message": document["message"]}
    elif event == "chunk":
        payload = {"bytes": base64.b64encode(compact_json(document)).decode()}
    else:
        payload = document[event]
    head = b""
    for name, text in (headers | {":content-type": "application/json"}).items():
        value = text.encode()
        head += bytes([len(name)]) + name.encode() + struct.pack(">BH", _STRING_HEADER, len(value)) + value
    content = head + compact_json(payload)
    lengths = struct.pack(">II", _PRELUDE.size + len(content) + 4, len(head))
    framed = lengths + zlib.crc32(lengths).to_bytes(4) + content
    return framed + zlib.crc32(framed).to_bytes(4)
