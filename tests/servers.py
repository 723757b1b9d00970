"""Servers on loopback: any handler, and a proxy before S3."""

import http.client
import http.server
import threading
from contextlib import contextmanager


@contextmanager
def serving(handler):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def proxy(bucket, log, fault=lambda handler: None):
    """Passes requests on to the test server, unless `fault` gives a status, or 0 to hang up.

    With a status, it may give one of S3's error codes too.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, data, headers = fault(self), b"", [("Content-Length", "0")]
            if isinstance(status, tuple):
                status, code = status
                data = f"<Error><Code>{code}</Code><Message>no</Message></Error>".encode()
                data = b"" if self.command == "HEAD" else data
                headers = [("Content-Length", str(len(data)))]
            if status is None:
                server = http.client.HTTPConnection(bucket.server.url.removeprefix("http://"))
                passed = {name: value for name, value in self.headers.items() if name != "Expect"}
                server.request(self.command, self.path, body, passed)
                reply = server.getresponse()
                status, data = reply.status, reply.read()
                headers = [
                    h
                    for h in reply.getheaders()
                    if h[0].lower() not in ("transfer-encoding", "connection")
                ]
            log.append((status, len(data)))
            self.close_connection = True
            if status:
                self.send_response_only(status)
                for header in [*headers, ("Connection", "close")]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(data)

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    return serving(Handler)
