"""A loopback server that speaks the chat protocol, and misbehaves to order."""

import json
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from graphicl_utils.llm.base import Request


def question(text="Which class?", answer="generate", choices=(), max_tokens=8, group=0):
    return Request([{"role": "user", "content": text}], answer, choices, max_tokens=max_tokens, group=group)


def questions(count):
    return [question(f"Question {number}", group=number) for number in range(count)]


def outcomes(llm, requests):
    """Return each request's outcome, in the requests' order."""
    found = {id(request): outcome for batch in llm.run(requests) for request, outcome in batch}
    return [found[id(request)] for request in requests]


def text_of(body):
    return "\n".join(message["content"] for message in body["messages"])


def completion(body, content="yes", finish="stop", refusal=None, read=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    usage = {"prompt_tokens": read or len(text_of(body)) // 4 + 5, "completion_tokens": 3}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def pick(body, choices):
    """Answer with a choice that depends on the prompt alone."""
    return completion(body, choices[zlib.crc32(text_of(body).encode()) % len(choices)])


def error(status, message="Something went wrong.", **fields):
    return status, {"error": {"message": message, **fields}}


class Server(ThreadingHTTPServer):
    """`respond(body)` returns a status, and JSON or bytes. `pages` answers GET requests."""

    request_queue_size = 128

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.respond = completion
        self.pages = {}
        self.bodies, self.headers = [], []
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def pose_as(self, kind, **card):
        self.pages["/v1/models"] = {"data": [{"id": "m", "owned_by": kind, **card}]}

    def hang(self, body):
        self.released.wait(60)
        return completion(body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.server.headers.append(dict(self.headers))
        page = self.server.pages.get(self.path, error(404))
        self.send(*(page if isinstance(page, tuple) else (200, page)))

    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        if len(sent) < int(self.headers["Content-Length"]):
            return
        self.server.headers.append(dict(self.headers))
        self.server.bodies.append(body := json.loads(sent))
        self.send(*self.server.respond(body))

    def send(self, status, payload):
        data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
