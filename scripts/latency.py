"""A TCP proxy on loopback that makes every round trip longer, and does not limit throughput."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import SimpleQueue


def _carry(source: socket.socket, target: socket.socket, delay: float) -> None:
    line: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            while (item := line.get())[1]:
                time.sleep(max(0, item[0] - time.monotonic()))
                target.sendall(item[1])
            target.shutdown(socket.SHUT_WR)

    (delivering := threading.Thread(target=deliver, daemon=True)).start()
    with suppress(OSError):
        while data := source.recv(1 << 20):
            line.put((time.monotonic() + delay, data))
    line.put((0, b""))
    delivering.join()


@contextmanager
def delayed(url: str, delay: float) -> Iterator[str]:
    """Gives the URL of a proxy before the server at `url`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            time.sleep(delay)  # TCP's handshake is a round trip too
            with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as server:
                for each in (server, self.request):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                there = self.request, server, delay
                threading.Thread(target=_carry, args=there, daemon=True).start()
                _carry(server, self.request, 0)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 1024

    with Server(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}"
        proxy.shutdown()
