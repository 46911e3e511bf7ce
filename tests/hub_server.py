"""A local huggingface.co, which answers the calls that its client makes to download a model."""

import hashlib
import http.server
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

ROUTE = re.compile(
    r"(/api/models)?/(?P<name>[^/]+/[^/?]+)"
    r"(/(?P<action>revision|tree|resolve)/(?P<revision>[^/?]+))?(/(?P<file>[^?]*))?"
)


@dataclass
class Hub:
    """`environment` points a process at it. `requests` are (method, path, user agent)."""

    environment: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    revisions: dict = field(default_factory=dict)
    gated: set = field(default_factory=set)

    def publish(self, name, directory, branch="main"):
        """Return the commit."""
        files = {file.name: file.read_bytes() for file in sorted(Path(directory).iterdir())}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.revisions.setdefault(name, {}).update(dict.fromkeys((branch, commit), (commit, files)))
        return commit

    def respond(self, path):
        """Return the status, the headers and the body."""
        route = ROUTE.match(path)
        name, revision = route["name"], route["revision"] or "main"
        if name not in self.revisions:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if revision not in self.revisions[name]:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        commit, files = self.revisions[name][revision]
        if route["action"] == "resolve":
            if name in self.gated:
                return 401, {"X-Error-Code": "GatedRepo"}, b""
            body = files[route["file"]]
        elif route["action"] == "tree":
            entries = [
                {"type": "file", "path": k, "size": len(v), "oid": hashlib.sha1(v).hexdigest()}
                for k, v in files.items()
            ]
            body = json.dumps(entries).encode()
        else:
            siblings = [{"rfilename": file} for file in files]
            body = json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}, body


@contextmanager
def serve_hub(cache_directory):
    hub = Hub()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            hub.requests.append((self.command, self.path, self.headers["User-Agent"]))
            status, headers, body = hub.respond(self.path)
            self.send_response(status)
            for key, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(key, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        hub.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_CACHE": str(cache_directory),
            "HF_HUB_OFFLINE": "0",
        }
        yield hub
        server.shutdown()
