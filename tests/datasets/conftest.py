"""A loopback web server, and a way to point a real loader at small stand-in files."""

import threading
import zlib
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graphicl_utils.datasets import DATASETS


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        path = self.server.folder / self.path.lstrip("/")
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        version, start = f'"{zlib.crc32(content)}"', 0
        if self.server.resumes and self.headers["Range"] and self.headers["If-Range"] in (None, version):
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            if start >= len(content):
                return self.send_error(416)
        self.server.starts.append(start)
        content = content[start:]
        self.send_response(206 if start else 200)
        for name, value in {"Content-Length": len(content), "ETag": version, **self.server.extra}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        return self.wfile.write(content[: self.server.stop_after])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, home, monkeypatch):
    """Serve `server.folder` as the mirror. `stop_after` and `extra` (headers) make it misbehave."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.asked, server.extra, server.stop_after = tmp_path / "served", [], {}, None
        server.resumes, server.starts = True, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.folder.mkdir()
        monkeypatch.setenv("GRAPHICL_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def expect(monkeypatch):
    """Replace a dataset's counts, so that a small file in its layout passes."""

    def expect(name, **counts):
        monkeypatch.setitem(DATASETS, name, replace(DATASETS[name], counts=counts))

    return expect
