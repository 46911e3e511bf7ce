"""A server that answers the queries of W&B's client, and keeps what it is sent."""

import gzip
import http.server
import json
import re
import threading

PROJECT = {"id": "1", "name": "symnets", "entity": {"id": "1", "name": "lab"}}
VIEWER = {"id": "1", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}


class Handler(http.server.BaseHTTPRequestHandler):
    def _body(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        return gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body

    def _reply(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self._body()
        self._reply(200, {})

    def do_POST(self):
        body = self._body()
        if self.path.endswith("/file_stream"):
            self._reply(*self.server.stream(self.path.split("/")[-2], json.loads(body)))
        elif self.path == "/graphql":
            self._reply(*self.server.query(json.loads(body)))
        else:
            self._reply(404, {})

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    """`runs` has each one's history. `refuses` gives a status for a kind of request, or 0."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.environment = {"WANDB_MODE": "online", "WANDB_BASE_URL": self.url}
        self.environment["WANDB_API_KEY"] = "a" * 40
        self.runs, self.deleted, self.views, self.committed = {}, set(), [], set()
        self.refuses = lambda kind, run: 0
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def delete(self, run):
        del self.runs[run]
        self.deleted.add(run)

    def stream(self, run, sent):
        if history := sent.get("files", {}).get("wandb-history.jsonl"):
            if status := self.refuses("history", run):
                return status, {"error": http.HTTPStatus(status).phrase}
            self.runs[run][history["offset"] :] = history["content"]
        return 200, {"exitcode": None, "limits": {}}

    def query(self, asked):
        kind = re.search(r"(?:query|mutation) (\w+)", asked["query"])[1]
        given = asked.get("variables") or {}
        run = given.get("name")
        if status := self.refuses(kind, run):
            return status, {"errors": [{"message": http.HTTPStatus(status).phrase}]}
        if kind == "UpsertBucket" and run in self.deleted:
            message = f"run {run} was previously created and deleted; try a new run id"
            return 409, {"errors": [{"message": message}], "data": {"upsertBucket": None}}
        return 200, {"data": self._data(kind, given, run)}

    def _bucket(self, run):
        history = self.runs[run]
        counts = {"historyLineCount": len(history), "logLineCount": 0, "eventsLineCount": 0}
        tails = {"historyTail": json.dumps(history[-1:]), "eventsTail": "[]"}
        settings = {"config": "{}", "summaryMetrics": "{}", "wandbConfig": '{"t": {}}'}
        return {"id": run, "name": run, "project": PROJECT} | counts | tails | settings

    def _data(self, kind, given, run):
        file = {"id": "1", "uploadUrl": f"{self.url}/files", "uploadHeaders": []}
        match kind:
            case "RunResumeStatus":
                return {
                    "model": PROJECT | {"bucket": self._bucket(run) if run in self.runs else None}
                }
            case "UpsertBucket":
                self.runs.setdefault(run := run or given["id"], [])
                return {"upsertBucket": {"bucket": self._bucket(run), "inserted": True}}
            case "CreateRunFiles":
                files = [file | {"name": name} for name in given["files"]]
                return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
            case "CreateArtifact":
                name = given["input"]["artifactCollectionName"]
                artifact = {"id": name, "state": "PENDING", "artifactSequence": {}}
                return {"createArtifact": {"artifact": artifact}}
            case "CreateArtifactManifest" | "UpdateArtifactManifest":
                return {kind[0].lower() + kind[1:]: {"artifactManifest": {"id": "1", "file": file}}}
            case "CreateArtifactFiles":
                edges = [
                    {"node": file | {"artifact": {"id": each["artifactID"]}}}
                    for each in given["input"]["artifactFiles"]
                ]
                return {"createArtifactFiles": {"files": {"edges": edges}}}
            case "CommitArtifact":
                self.committed.add(given["artifactID"])
                return {"commitArtifact": {"artifact": {"id": given["artifactID"], "digest": "1"}}}
            case "UpsertView2":
                self.views.append(given)
                view = {"id": "1", "name": given["name"], "updatedAt": "2000-01-01T00:00:00"}
                return {"upsertView": {"view": view, "inserted": True}}
        return {"viewer": VIEWER, "project": None, "serverInfo": {"features": []}}
