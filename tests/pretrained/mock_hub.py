"""A Hugging Face hub on loopback, with one model that can get new commits."""

import hashlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

NAME = "someone/tiny"


class MockHub(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files_by_commit: dict[str, dict[str, bytes]] = {}
        self.commit_by_reference: dict[str, str] = {}
        self.failures: dict[tuple[str, str], int] = {}  # a status, once, by method and file name
        self.is_gated = False
        self.requests: list[str] = []

    def commit(self, folder: Path, reference: str = "main") -> str:
        """Publish a folder's files as a new commit, and return that commit."""
        commit = "abcdef"[len(self.files_by_commit)] * 40
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.files_by_commit[commit] = files
        self.commit_by_reference[reference] = commit
        return commit


class _Handler(BaseHTTPRequestHandler):
    server: MockHub

    def do_HEAD(self) -> bytes:
        hub = self.server
        hub.requests.append(self.path)
        revision, _, file_name = self.path.removeprefix(f"/{NAME}/resolve/").partition("/")
        commit = hub.commit_by_reference.get(revision, revision)
        if hub.is_gated:
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        if status := hub.failures.pop((self.command, file_name), None):
            return self._answer(status, {"Retry-After": "0"})
        if commit not in hub.files_by_commit:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        body = hub.files_by_commit[commit].get(file_name)
        if body is None:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"ETag": hashlib.sha256(body).hexdigest(), "X-Repo-Commit": commit}
        return self._answer(200, headers, body)

    def do_GET(self) -> None:
        self.wfile.write(self.do_HEAD())

    def _answer(self, status: int, headers: dict[str, str], body: bytes = b"") -> bytes:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *_: object) -> None:
        pass
