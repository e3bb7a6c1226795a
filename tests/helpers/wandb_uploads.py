"""Just enough of a W&B server, on loopback, to take a run's files from the real client."""

import gzip
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote, unquote


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self._body() or "{}")
        self._reply({"data": self._data(request)} if self.path == "/graphql" else {})

    def do_PUT(self):
        self.server.files[unquote(self.path.removeprefix("/upload/"))] = self._body()
        self._reply({})

    def _data(self, request):
        query, given = request["query"], request.get("variables") or {}
        if "upsertBucket" in query:
            project = {"id": "1", "name": "dcell", "entity": {"id": "1", "name": "lab"}}
            run = {"id": "1", "name": given.get("name"), "displayName": "run", "project": project}
            return {"upsertBucket": {"bucket": run, "inserted": True}}
        if "createRunFiles" in query:
            upload = f"http://127.0.0.1:{self.server.server_port}/upload/"
            files = [{"name": name, "uploadUrl": upload + quote(name)} for name in given["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "lab", "username": "lab", "flags": "{}"}}
        return {}

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _reply(self, content):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def upload_server():
    """Its address, and the files that it has received, by name."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = {}
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.files
        finally:
            server.shutdown()
