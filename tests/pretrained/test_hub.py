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
from vqa.workflows.fetching import wanted
print(wanted("detr", [{NAME!r}], "none", {{}})[{NAME!r}]())
"""


@pytest.fixture
def hub(tmp_path):
    model, asked = tiny_models.siglip(tmp_path / "served"), []
    (model / "pytorch_model.bin").write_bytes(b"a pickle")
    files = {f"/{NAME}/resolve/main/{one.name}": one.read_bytes() for one in model.iterdir()}
    # Like some mirrors, it lists a file that no model needs, and does not serve it.
    listed = [*(one.name for one in model.iterdir()), "data_config.json"]
    listing = {"id": NAME, "siblings": [{"rfilename": name} for name in listed]}
    files[f"/api/models/{NAME}"] = json.dumps(listing).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(path := self.path.partition("?")[0])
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
    own = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "0",
        "no_proxy": "127.0.0.1",
    }

    def fetch():  # The hub's client reads its variables only once.
        asked.clear()
        done = subprocess.run(
            [sys.executable, "-c", FETCH], env=os.environ | own, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return tmp_path / done.stdout.splitlines()[-1], asked

    yield model, fetch
    server.shutdown()
    server.server_close()


def test_fetch_completes_a_cache_that_another_program_began_and_then_needs_no_network(hub):
    model, fetch = hub
    folder, _ = fetch()
    whole = {one.name for one in model.iterdir()} - {"pytorch_model.bin"}
    assert {one.name for one in folder.iterdir()} == whole
    for one in folder.glob("tokenizer*"):
        one.unlink()
    assert {one.name for one in fetch()[0].iterdir()} == whole
    assert fetch() == (folder, [])


def test_a_language_model_without_its_tokenizer_is_refused(tmp_path):
    folder = tiny_models.t5(tmp_path / "t5")
    for one in folder.glob("tokenizer*"):
        one.unlink()
    with pytest.raises(VqaError, match="has no tokenizer"):
        pretrained_folder(str(folder), "--set")
