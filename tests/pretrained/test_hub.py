"""Pretrained models by name, from a hub on loopback that serves files and no snapshots."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests import tiny_models
from vqa.common.errors import VqaError
from vqa.pretrained.hub import pretrained_folder

NAME, COMMIT = "someone/tiny", "a" * 40
FETCH = f"""
from vqa.workflows.fetching import list_downloads
print(list_downloads("detr", [{NAME!r}], "none", {{}})[{NAME!r}]())
"""


@pytest.fixture
def hub(tmp_path):
    """Serve a tiny model. Yield its folder, and a function that fetches it in a new process."""
    model = tiny_models.siglip(tmp_path / "served")
    requested_paths = []
    (model / "pytorch_model.bin").write_bytes(b"a pickle")
    files = {f"/{NAME}/resolve/main/{file.name}": file.read_bytes() for file in model.iterdir()}
    # Like some mirrors, it lists a file that no model needs, and does not serve it.
    listed = [*(file.name for file in model.iterdir()), "data_config.json"]
    listing = {"id": NAME, "siblings": [{"rfilename": name} for name in listed]}
    files[f"/api/models/{NAME}"] = json.dumps(listing).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = self.path.partition("?")[0].replace(COMMIT, "main")
            requested_paths.append(path)
            body = files.get(path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", COMMIT)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    variables = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "0",
        "no_proxy": "127.0.0.1",
    }

    def fetch():
        # A new process is needed, as the hub's client reads its variables only once.
        requested_paths.clear()
        process = subprocess.run(
            [sys.executable, "-c", FETCH],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        return tmp_path / process.stdout.splitlines()[-1], requested_paths

    yield model, fetch
    server.shutdown()
    server.server_close()


@pytest.mark.slow
def test_fetch_completes_a_cache_that_another_program_began_and_then_needs_no_network(hub):
    model, fetch = hub
    folder, _ = fetch()
    needed_files = {file.name for file in model.iterdir()} - {"pytorch_model.bin"}
    assert {file.name for file in folder.iterdir()} == needed_files
    for file in folder.glob("tokenizer*"):
        file.unlink()
    assert {file.name for file in fetch()[0].iterdir()} == needed_files
    assert fetch() == (folder, [])


def test_a_language_model_without_its_tokenizer_is_refused(tmp_path):
    folder = tiny_models.t5(tmp_path / "t5")
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(VqaError, match="has no tokenizer"):
        pretrained_folder(str(folder), "--set")
