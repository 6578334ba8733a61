"""`strewfs serve` on loopback, over a directory."""

import base64
import contextlib
import http.client
import json
import ssl

from support.commands import STREWFS, run
from support.servers import HOST, Server

SECRETS = {"anna": "anna's secret: 5f1c9e07", "ben": "ben's secret: 77d0a3b2"}


class ShareServer(Server):
    """Over TLS with a certificate of its own, unless `tls=False`. `settings` go in its config."""

    program = STREWFS

    def __init__(self, directory, tls=True, **settings):
        super().__init__(directory)
        self.settings = {
            "backend": str(self.data),
            "listen": self.port,
            "users": {name: {"secret": secret} for name, secret in SECRETS.items()},
            **settings,
        }
        if tls:
            self.ca_file = self.directory / "cert.pem"
            command = (
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
                f" -subj /CN=test -addext subjectAltName=IP:{HOST} -keyout key.pem -out cert.pem"
            )
            run(*command.split(), cwd=self.directory)
            self.settings["tls"] = {"certificate_file": "cert.pem", "key_file": "key.pem"}

    @property
    def config_file(self):
        file = self.directory / "server.yaml"
        file.write_text(json.dumps(self.settings, indent=2))
        return file

    def config(self, prefix="vault", origin=None, user="anna"):
        trust = {"ca_file": str(self.ca_file)} if self.ca_file else {}
        url = f"{origin or self.origin}/{prefix}"
        return {"url": url, "user": user, "password": SECRETS[user], **trust}

    def stored_bytes(self):
        total = 0
        for path in self.data.glob("*/*/*"):
            with contextlib.suppress(FileNotFoundError):  # just freed
                total += path.stat().st_size
        return total

    def ask(self, method, path, body=None, headers=None, user="anna", secret=None):
        """Gives the status and the body. The path is sent as it is."""
        pair = f"{user}:{SECRETS[user] if secret is None else secret}".encode()
        login = {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        if self.ca_file:
            trust = ssl.create_default_context(cafile=self.ca_file)
            link = http.client.HTTPSConnection(HOST, self.port, timeout=30, context=trust)
        else:
            link = http.client.HTTPConnection(HOST, self.port, timeout=30)
        with contextlib.closing(link):
            link.request(method, path, body, login | (headers or {}))
            response = link.getresponse()
            return response.status, response.read()

    def _arguments(self):
        return ["serve", self.config_file, *([] if self._prepared else ["--init"])]
