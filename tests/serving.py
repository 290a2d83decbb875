"""A loopback server for the tests of downloads."""

import contextlib
import functools
import http.server
import os
import threading
from types import SimpleNamespace
from unittest import mock

from graphc.utils import download


@contextlib.contextmanager
def serving(folder):
    """Serve the files of `folder` at `url`. It lists its `requests`, and breaks off the first `cuts` replies."""
    folder.mkdir()
    state = SimpleNamespace(folder=folder, requests=[], cuts=0)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            state.requests.append(self.path)
            output.write(source.read(3 if len(state.requests) <= state.cuts else -1))

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    state.url = f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        with mock.patch.dict(os.environ, no_proxy="*"), mock.patch.object(download, "_PAUSE_SECONDS", 0):
            yield state
    finally:
        server.shutdown()
        server.server_close()
