"""Holds the GitHub stand-in to GitHub's OpenAPI description, which npm fetches once into build/."""

import functools
import json
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from jsonschema import Draft202012Validator

from hango_eval._util import jsonio
from tests.support.forking import MACHINE_ENVIRONMENT

PACKAGE = "@octokit/openapi@24.0.0"
CACHE = Path(__file__).parents[2] / "build" / f"github-openapi-{PACKAGE.rpartition('@')[2]}.json"


def _without_nullable(node):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a type."""
    if node.get("nullable") is True:
        del node["nullable"]
        return {"anyOf": [node, {"type": "null"}]}
    return node


def _fetch():
    with tempfile.TemporaryDirectory() as folder:
        command = ["npm", "pack", "--silent", "--fetch-retries=0", "--no-update-notifier", PACKAGE]
        subprocess.run(command, cwd=folder, env=MACHINE_ENVIRONMENT, capture_output=True, check=False)
        for package in Path(folder).glob("*.tgz"):
            with tarfile.open(package) as archive, jsonio.replacing(CACHE) as file:
                shutil.copyfileobj(archive.extractfile("package/generated/api.github.com.json"), file)


@functools.cache
def description():
    """None on a machine without npm or a network."""
    if not CACHE.exists() and shutil.which("npm"):
        _fetch()
    return json.loads(CACHE.read_bytes(), object_hook=_without_nullable) if CACHE.exists() else None


def _resolve(node):
    while "$ref" in node:
        node = functools.reduce(dict.get, node["$ref"].split("/")[1:], description())
    return node


def _completed(schema, value=...):
    """`value` plus placeholders for the required fields that it leaves out. It may not invent any."""
    schema = _resolve(schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return _completed(choices[0], value)
    if "properties" in schema and (value is ... or isinstance(value, dict)):
        given, known = {} if value is ... else value, schema["properties"]
        assert given.keys() <= known.keys(), f"GitHub has no {given.keys() - known.keys()}"
        names = {*given, *schema.get("required", ())}
        return {name: _completed(known[name], given.get(name, ...)) for name in names}
    if isinstance(value, list):
        return [_completed(schema["items"], item) for item in value]
    if value is not ...:
        return value
    blanks = {"string": "x", "integer": 1, "number": 1, "boolean": False, "array": [], "object": {}}
    return schema["enum"][0] if "enum" in schema else blanks[schema["type"]]


def _validate(schema, value):
    Draft202012Validator({**schema, "components": description()["components"]}).validate(value)


def checked(method, template, query, request_body, status, reply):
    """Check one exchange, and return the reply with everything that GitHub always sends."""
    if not description():
        return reply
    operation = description()["paths"][template][method.lower()]
    parameters = {_resolve(parameter)["name"] for parameter in operation["parameters"]}
    assert query.keys() <= parameters, f"GitHub has no {query.keys() - parameters}"
    if "requestBody" in operation:
        _validate(operation["requestBody"]["content"]["application/json"]["schema"], request_body)
    content = _resolve(operation["responses"][str(status)]).get("content")
    if not content:
        assert reply is None
        return None
    schema = content["application/json"]["schema"]
    reply = _completed(schema, reply)
    _validate(schema, reply)
    return reply
