"""Listing a repository's artifacts, and reading the results and the recording in one."""

import functools
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

import httpx

from hango_eval._util.jsonio import MEGABYTE
from hango_eval._util.network import proxy_for, tls_context
from hango_eval._util.text import digest
from hango_eval.ci.github.api import REPLY_TIMEOUT_SECONDS, GitHubApi, failure, retrying
from hango_eval.errors import UsageError
from hango_eval.records.results import Results
from hango_eval.records.store import MAX_RECORDING_MEGABYTES, MAX_RESULTS_MEGABYTES, parse_results

MAX_ARTIFACT_MEGABYTES = 200


class DamagedError(Exception):
    """An artifact that is there but cannot be read as one run's results."""


@dataclass(frozen=True)
class Artifact:
    """One upload of a workflow run, as GitHub lists it."""

    id: int
    size: int
    digest: str | None
    created_at: str
    expired: bool
    run_id: int
    branch: str
    commit: str
    repository_id: int | None
    """Of the repository that holds the branch."""
    from_fork: bool


def list_artifacts(api: GitHubApi, name: str) -> Iterator[list[Artifact]]:
    """Page by page and in no order, the artifacts of this name. Those of forks are among them."""
    for page in api.pages("/actions/artifacts", name=name):
        yield [
            Artifact(
                id=item["id"],
                size=item["size_in_bytes"],
                digest=item.get("digest"),
                created_at=item["created_at"] or "",
                expired=item["expired"],
                run_id=run["id"],
                branch=run["head_branch"],
                commit=run["head_sha"],
                repository_id=run.get("head_repository_id"),
                from_fork=run.get("head_repository_id") != run["repository_id"],
            )
            for item in page["artifacts"]
            if (run := item.get("workflow_run"))
            and run.keys() >= {"id", "head_branch", "head_sha", "repository_id"}
        ]


def read_artifact(api: GitHubApi, artifact: Artifact) -> tuple[Results, bytes | None]:
    """Its results, and its recording if it has one."""
    results_file, recording = download(api, artifact)
    return results_in(results_file), recording


def download(api: GitHubApi, artifact: Artifact) -> tuple[bytes, bytes | None]:
    """Its results file, and its recording if it has one."""
    _check_size(artifact.size)
    data = retrying(lambda: _download_archive(api, artifact))
    algorithm, _, expected = (artifact.digest or "").partition(":")
    if algorithm == "sha256" and digest(data, 64) != expected:
        raise DamagedError("the download does not match its digest")
    # With `archive: false` the artifact is the bare file.
    return unzip(data) if data.startswith(b"PK") else (data, None)


def results_in(results_file: bytes) -> Results:
    try:
        return parse_results(results_file, "its results file")
    except UsageError as error:
        raise DamagedError(str(error).partition("\n")[0]) from None


def _check_size(size: int) -> None:
    if size > MAX_ARTIFACT_MEGABYTES * MEGABYTE:
        raise DamagedError(f"it is larger than the limit of {MAX_ARTIFACT_MEGABYTES} MB")


@functools.cache
def _transport_to(origin: httpx.URL) -> httpx.HTTPTransport:
    try:
        return httpx.HTTPTransport(verify=tls_context(), proxy=proxy_for(origin))
    except ImportError:
        raise httpx.ProxyError(
            f"artifacts cannot be downloaded through a SOCKS proxy; add {origin.host} to NO_PROXY"
        ) from None


class _ByOrigin(httpx.BaseTransport):
    """Picks the proxy for each host as the gate's other requests do. httpx reads NO_PROXY in its own way."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        origin = request.url.copy_with(raw_path=b"/")
        return _transport_to(origin).handle_request(request)


@functools.cache
def _client() -> httpx.Client:
    """Downloads use httpx, since PyGithub refuses the redirect to the storage host.

    httpx follows it, and does not send the token there.
    """
    return httpx.Client(transport=_ByOrigin(), follow_redirects=True, timeout=REPLY_TIMEOUT_SECONDS)


def _download_archive(api: GitHubApi, artifact: Artifact) -> bytes:
    url = f"{api.repository_url}/actions/artifacts/{artifact.id}/zip"
    headers = {"Authorization": f"Bearer {api.token}", "Accept-Encoding": "identity"}
    data = io.BytesIO()
    try:
        with _client().stream("GET", url, headers=headers) as reply:
            if reply.status_code != 200:
                raise failure(reply.reason_phrase, reply.status_code, reply.headers)
            for chunk in reply.iter_raw():
                data.write(chunk)
                _check_size(data.tell())
    except httpx.RequestError as error:
        raise failure(str(error)) from None
    return data.getvalue()


def unzip(data: bytes) -> tuple[bytes, bytes | None]:
    """The one JSON file at the top of the archive, and the recording that has its name."""
    with _as_damage(), zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [PurePosixPath(name) for name in archive.namelist() if name.lower().endswith(".json")]
        top = min((len(name.parts) for name in names), default=0)
        names = [name for name in names if len(name.parts) == top]
        if len(names) != 1:
            raise DamagedError(f"it should hold one results file and holds {len(names)}")
        results = _unpacked(archive, names[0], MAX_RESULTS_MEGABYTES)
        recording = None
        # Without its recording a baseline still serves: the tasks go live.
        with suppress(DamagedError), _as_damage():
            recording = _unpacked(archive, names[0].with_suffix(".replay"), MAX_RECORDING_MEGABYTES)
        return results, recording


def _unpacked(archive: zipfile.ZipFile, name: PurePosixPath, max_megabytes: int) -> bytes:
    file = archive.getinfo(str(name))
    if file.file_size > max_megabytes * MEGABYTE:
        raise DamagedError(f"it unpacks to more than the limit of {max_megabytes} MB")
    # Only with these two methods, and a size to read, does zipfile bound what it unpacks.
    if file.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DamagedError("it is not compressed as upload-artifact does it")
    with archive.open(file) as stream:
        return stream.read(file.file_size + 1)


@contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, KeyError) as error:
        raise DamagedError(f"it is not a valid zip file: {error}") from None
