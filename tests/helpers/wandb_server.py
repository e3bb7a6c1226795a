"""A W&B server on loopback. It answers the queries that the real client sends when it reads."""

import base64
import hashlib
import io
import json
import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

import pyarrow
import pyarrow.parquet

KEY = "0123456789abcdef" * 2 + "01234567"
SIGNATURE = "Signature=s3cr3t"


@dataclass
class Run:
    id: str
    config: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)  # "_step" counts from 0 unless they have one
    files: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)  # None for a line that the server has dropped
    name: str | None = None
    group: str | None = None
    state: str = "finished"
    commit: str | None = None
    created: str = "2026-11-20T10:00:00Z"
    internal: dict = field(default_factory=dict)  # the config's "_wandb"
    exported: int = 0  # so many rows are in a Parquet file
    live_from: int | None = None  # the first row that is live data; by default, after those
    withheld: tuple = ()  # steps that are counted, but never sent

    @property
    def history(self):
        return [{"_step": step} | row for step, row in enumerate(self.rows)]

    @property
    def live(self):
        start = self.exported if self.live_from is None else self.live_from
        return [row for row in self.history[start:] if row["_step"] not in self.withheld]

    def node(self):
        config = self.config | {"_wandb": self.internal}
        keys = {key: {} for row in self.rows for key in row}
        last = self.history[-1]["_step"] if self.rows else -1
        return {
            "projectId": "1",
            "id": f"storage-{self.id}",
            "name": self.id,
            "displayName": self.name or f"name-{self.id}",
            "state": self.state,
            "group": self.group,
            "commit": self.commit,
            "createdAt": self.created,
            "heartbeatAt": self.created,
            "config": json.dumps({key: {"value": value} for key, value in config.items()}),
            "summaryMetrics": json.dumps({"_wandb": {"runtime": 7200}}),
            "historyLineCount": len(self.rows),
            "historyKeys": {"keys": keys, "lastStep": last},
        }

    def parquet(self):
        rows = self.history[: self.exported]
        keys = {key: None for row in rows for key in row}
        columns = {key: pyarrow.array([row.get(key) for row in rows], "float64") for key in keys}
        pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
        return file.getvalue()


class Server(ThreadingHTTPServer):
    """Holds the project lab/dcell. As the client's proxy it also sees any try at another host."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs = {}
        self.requests = Counter()  # by (operation or file name, run id)
        self.unexpected = []
        self.refuse = lambda operation, run: None  # or an HTTP status
        self.unlisted = 0  # runs that are counted, but on no page
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, *args, **facts):
        run = Run(*args, **facts)
        self.runs[run.id] = run
        return run

    def answer(self, operation, given):
        if operation == "Viewer":
            return {"viewer": {"id": "1", "entity": "lab", "username": "someone"}}
        if operation == "ServerFeaturesQuery":
            return {"serverInfo": {"features": []}}
        if (given["entity"], given["project"]) != ("lab", "dcell"):
            return {"project": None}
        if operation == "Runs":
            return {"project": self._runs(given)}
        run = self.runs.get(_run_id(given))
        return {"project": {"run": run and getattr(self, f"_{operation}")(run, given)}}

    def _runs(self, given):
        filters = json.loads(given["filters"]).items()
        nodes = [run.node() for run in self.runs.values()]
        nodes = [node for node in nodes if all(_matches(node[k], value) for k, value in filters)]
        page = _page(nodes, given["cursor"], given["perPage"])
        return {"runCount": len(nodes) + self.unlisted, "runs": page}

    def _Run(self, run, given):
        return run.node()

    _RunHistoryKeys = _Run

    def _RunParquetHistory(self, run, given):
        urls = [self._link(run, "history.parquet")] if run.exported else []
        live = [{"_step": row["_step"]} for row in run.live]
        return {"parquetHistory": {"parquetUrls": urls, "liveData": live}}

    def _HistoryPage(self, run, given):
        rows = [row for row in run.live if given["minStep"] <= row["_step"] < given["maxStep"]]
        return {"history": [json.dumps(row) for row in rows[: given["pageSize"]]]}

    def _RunFiles(self, run, given):
        like = re.escape(given["pattern"] or "%").replace("%", ".*")
        nodes = [
            {
                "name": name,
                "url": self._link(run, name),
                "sizeBytes": len(data),
                "md5": base64.b64encode(hashlib.md5(data).digest()).decode(),
                "updatedAt": run.created,
            }
            for name, data in run.files.items()
            if re.fullmatch(like, name)
        ]
        page = _page(nodes, given["fileCursor"], given["fileLimit"])
        return {"fileCount": len(run.files), "files": page}

    def _RunConsoleLogPage(self, run, given):
        nodes = [{"number": n, "line": line} for n, line in enumerate(run.lines) if line]
        page = _page(nodes, given.get("after"), given["first"])
        return {"logLineCount": len(run.lines), "logLines": page}

    def _link(self, run, name):
        return f"{self.url}/{quote(run.id, safe='')}/{quote(name, safe='')}?{SIGNATURE}"


def _matches(value, sought):
    return re.search(sought["$regex"], value or "") if isinstance(sought, dict) else value == sought


def _run_id(given):
    return given.get("name") or given.get("run") or given.get("runName")


def _page(nodes, cursor, size):
    start = int(cursor or 0)
    edges = [{"node": n, "cursor": str(at)} for at, n in enumerate(nodes, 1)][start : start + size]
    end = start + len(edges)
    return {"edges": edges, "pageInfo": {"endCursor": str(end), "hasNextPage": end < len(nodes)}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/graphql":
            return self.do_CONNECT()
        request = json.loads(body)
        kind, operation = re.search(r"(query|mutation) (\w+)", request["query"]).groups()
        given = request.get("variables") or {}
        if kind != "query":
            return self.do_CONNECT()
        if (
            self.headers["Authorization"]
            != "Basic " + base64.b64encode(b"api:" + KEY.encode()).decode()
        ):
            return self._send(401, b'{"errors": [{"message": "user is not logged in"}]}')
        return self._serve(
            operation,
            _run_id(given),
            lambda: json.dumps({"data": self.server.answer(operation, given)}).encode(),
        )

    def do_GET(self):
        if not self.path.endswith(SIGNATURE):
            return self.do_CONNECT()
        run_id, name = map(unquote, urlsplit(self.path).path[1:].split("/"))
        run = self.server.runs[run_id]
        data = run.parquet() if name == "history.parquet" else run.files[name]
        return self._serve(name, run_id, lambda: data)

    def do_CONNECT(self):
        self.server.unexpected.append(self.requestline)
        self._send(403, b"")

    def _serve(self, operation, run_id, body):
        self.server.requests[operation, run_id] += 1
        if status := self.server.refuse(operation, run_id):
            self._send(status, b'{"errors": [{"message": "refused for %s"}]}' % KEY.encode())
        else:
            self._send(200, body())

    def _send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Retry-After", "0")  # the client heeds it after 429 and 503
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
