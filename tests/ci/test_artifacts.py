import itertools
import json
import random
import struct
import zipfile

import pytest

from hango_eval.ci.github import artifacts
from hango_eval.ci.github.api import GitHubApi
from tests.support import builders
from tests.support.fake_github import zipped
from tests.support.http_server import Response, StandIn

GOOD = builders.results({"first": "P", "second": "P"})
MEGABYTE = 1024 * 1024


def bomb(declared_size=None):
    data = bytearray(zipped({"results.json": bytes(300 * MEGABYTE)}))
    if declared_size:
        struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 24, declared_size)
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        (json.dumps(GOOD).encode(), {}),
        (zipped({"main.html": b"<p>", "main.json": GOOD, "logs/index.json": []}), {}),
        (zipped({"evals/results/main.json": GOOD}, zipfile.ZIP_STORED), {"digest": None}),
    ],
    ids=["bare file", "with the report and logs", "in a folder and without a digest"],
)
def test_artifacts_as_people_upload_them(action, github, data, fields):
    github.upload(data, **fields)
    assert action().ending == (0, "pass")


@pytest.mark.parametrize(
    ("make", "fields", "cause"),
    [
        (lambda: GOOD, {"digest": "sha256:" + "0" * 64}, "does not match its digest"),
        (lambda: GOOD, {"size_in_bytes": 201 * MEGABYTE}, "limit of 200 MB"),
        (lambda: zipped({"results.json": GOOD})[:-30], {}, "not a valid zip"),
        (lambda: zipped({"a.json": GOOD, "b.json": GOOD}), {}, "holds 2"),
        (lambda: zipped({"results.json": GOOD}, zipfile.ZIP_BZIP2), {}, "not compressed as"),
        (lambda: zipped({"results.json": b'{"tasks": ['}), {}, "not valid JSON"),
        (lambda: GOOD | {"format_version": 99}, {}, "99 is newer"),
        (bomb, {}, "limit of 256 MB"),
        (lambda: bomb(declared_size=1000), {}, "not a valid zip"),
    ],
)
def test_a_damaged_artifact_is_never_taken_for_no_baseline(action, github, hango, make, fields, cause):
    github.upload(make(), **fields)
    step = action(missing_baseline="pass")
    assert step.ending == (3, "inconclusive") and cause in step.summary
    assert not hango.requests


def test_a_damaged_artifact_is_passed_over_for_the_one_before(action, github, baseline):
    github.upload(b"PK nonsense", commit="main-1")
    step = action()
    assert step.ending == (0, "pass") and "was skipped" in step.summary


def test_a_recording_that_cannot_be_unpacked_is_left_out():
    data = bytearray(zipped({"results.json": GOOD, "results.replay": b"recorded calls"}, zipfile.ZIP_STORED))
    assert artifacts.unzip(bytes(data))[1] == b"recorded calls"
    data[data.index(b"recorded calls")] = 0
    assert artifacts.unzip(bytes(data)) == (json.dumps(GOOD).encode(), None)


def test_an_endless_download_is_cut_off(action, github, baseline):
    github.storage.blobs[baseline["id"]] = lambda: itertools.repeat(bytes(MEGABYTE))
    step = action()
    assert step.ending == (3, "inconclusive") and "limit of 200 MB" in step.summary


def test_a_download_that_breaks_off_is_repeated(action, github, baseline):
    whole = github.storage.blobs[baseline["id"]]

    def half():
        github.storage.blobs[baseline["id"]] = whole
        yield whole[:50]
        raise ConnectionError

    github.storage.blobs[baseline["id"]] = half
    assert action().ending == (0, "pass")


def test_any_corruption_of_a_zip_is_damage_or_harmless():
    whole, content, chance = zipped({"results.json": GOOD}), json.dumps(GOOD).encode(), random.Random(1)
    refused = 0
    for _ in range(5000):
        data = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(256)
        try:
            assert artifacts.unzip(bytes(data)) == (content, None)
        except artifacts.DamagedError:
            refused += 1
    assert refused > 4000


@pytest.mark.parametrize(("no_proxy", "is_proxied"), [("127.1.0.0/16", True), ("127.0.0.0/8", False)])
def test_a_download_follows_the_same_proxy_rules_as_other_requests(monkeypatch, no_proxy, is_proxied):
    class Storage(StandIn):
        def handle(self, request):
            return Response(200, b"{}")

    with Storage() as storage, Storage() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        api = GitHubApi("acme/shop", "token", storage.url)
        artifact = artifacts.Artifact(1, 2, None, "", False, 1, "main", "abc", 1, False)

        assert artifacts.download(api, artifact) == (b"{}", None)
        assert (len(proxy.requests), len(storage.requests)) == (is_proxied, not is_proxied)
