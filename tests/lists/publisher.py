"""A web server on loopback that sends whatever bytes a test gives it."""

import socketserver
import ssl
import threading
from contextlib import contextmanager


def whole(body, *headers):
    head = ["HTTP/1.1 200 OK", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*head, "", body])


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.requests.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode().lower())
        if self.server.answer is None:
            self.rfile.read()
        else:
            self.wfile.write(self.server.answer.encode())


@contextmanager
def publishing(certificate_and_key=None):
    """Set `answer` on the server; None keeps a client waiting."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        server.requests, server.answer = [], ""
        scheme = "https" if certificate_and_key else "http"
        if certificate_and_key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate_and_key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"{scheme}://127.0.0.1:{server.server_address[1]}/drop.txt?key=secret"
        thread = threading.Thread(target=server.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
