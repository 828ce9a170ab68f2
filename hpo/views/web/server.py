"""The server of `opt-hpo dashboard`."""

import logging
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from waitress.server import create_server as create_wsgi_server

from hpo.errors import InputError
from hpo.views.web.dashboard import application
from hpo.views.web.guard import is_loopback

_TOKEN_BYTES = 24


class Server:
    """A dashboard that is listening. Any host but loopback gets a token.

    Attributes:
        address: What to open in a browser.
    """

    def __init__(self, host: str, port: int) -> None:
        is_ipv6 = ":" in host
        url_host = f"[{host}]" if is_ipv6 else host
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise InputError(
                f"cannot listen on {url_host}:{port}: {cause}. Choose another --port or --host."
            ) from None
        self._token = None if is_loopback(url_host) else secrets.token_urlsafe(_TOKEN_BYTES)
        self.address = f"http://{url_host}:{self._socket.getsockname()[1]}/"
        if self._token:
            self.address += f"?token={self._token}"

    def serve(self, list_folders: Callable[[], list[Path]], first_folder: Path | None) -> None:
        """Serves some studies until Ctrl-C."""
        # Waitress warns whenever a request has to wait for a thread, which is no news to a user.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        app = application(list_folders, self._token, first_folder)
        # A large study takes a second to read, which can pass while its user opens a browser.
        threading.Thread(target=app.config["CATALOG"].entries, daemon=True).start()
        create_wsgi_server(app, sockets=[self._socket]).run()
