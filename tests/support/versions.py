"""Versions of objects: someone who destroys a bucket's, and Azure's, which Azurite lacks."""

import base64
import collections
import datetime
import hashlib
import html
import re
import threading
import urllib.parse

from support.proxy import Reply


def now():
    """As --as-of takes it."""
    return datetime.datetime.now(datetime.UTC).isoformat()


class Bucket:
    """A bucket of `Minio`, reached past strewfs."""

    def __init__(self, server, **options):
        self.server = server
        self.name = server.make_bucket(**options)

    def config(self, origin=None):
        return self.server.config(origin=origin) | {"url": f"s3://{self.name}/vault"}

    def ask(self, method, key, query=None, body=b""):
        return self.server.request(method, f"/{self.name}/{key}", query, body)

    def object_keys(self):
        listing = self.server.request("GET", f"/{self.name}").decode()
        assert "<IsTruncated>false" in listing
        return re.findall("<Key>(.*?)</Key>", listing)

    def version_ids(self, key):
        """The newest first."""
        listing = self.server.request("GET", f"/{self.name}", {"versions": "", "prefix": key})
        entries = re.findall("<Key>(.*?)</Key>.*?<VersionId>(.*?)<", listing.decode())
        return [version for name, version in entries if name == key]

    def delete(self, keys):
        objects = "".join(f"<Object><Key>{key}</Key></Object>" for key in keys)
        body = f"<Delete><Quiet>true</Quiet>{objects}</Delete>".encode()
        digest = {"content-md5": base64.b64encode(hashlib.md5(body).digest()).decode()}
        self.server.request("POST", f"/{self.name}", {"delete": ""}, body, digest)

    def ruin(self):
        """Overwrites every object with as many other bytes, and deletes it."""
        keys = self.object_keys()
        for key in keys:
            self.ask("PUT", key, body=bytes(len(self.ask("GET", key))))
        self.delete(keys)
        assert not self.object_keys()


class AzureVersions:
    """A fault that keeps each upload, and lists and serves those as Azure's manual describes."""

    PAGE_SIZE = 3

    def __init__(self):
        self.kept = collections.defaultdict(dict)  # by the blob's name, then by version
        self._lock = threading.Lock()

    def __call__(self, request, forward):
        url = urllib.parse.urlsplit(request.target)
        query = dict(urllib.parse.parse_qsl(url.query))
        name = "/".join(urllib.parse.unquote(url.path).split("/")[3:])
        if query.get("include") == "versions":
            return self._list(query["prefix"], int(query.get("marker", 0)))
        if "versionid" in query:
            return self._get(self.kept[name][query["versionid"]], request.headers.get("range"))
        reply = forward(request)
        if request.method == "PUT" and reply.status == 201:
            version = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f0Z")
            reply.headers["x-ms-version-id"] = version
            with self._lock:
                self.kept[name][version] = request.body
        return reply

    def _list(self, prefix, first):
        with self._lock:
            blobs = [
                f"<Blob><Name>{html.escape(name)}</Name><VersionId>{version}</VersionId>"
                f"<Properties><Content-Length>{len(body)}</Content-Length></Properties></Blob>"
                for name, versions in sorted(self.kept.items())
                if name.startswith(prefix)
                for version, body in versions.items()
            ]
        end = first + self.PAGE_SIZE
        page = (
            f"<EnumerationResults><Blobs>{''.join(blobs[first:end])}</Blobs>"
            f"<NextMarker>{end if end < len(blobs) else ''}</NextMarker></EnumerationResults>"
        )
        return Reply(200, {}, page.encode())

    @staticmethod
    def _get(body, wanted):
        if not wanted:
            return Reply(200, {}, body)
        first, last = map(int, re.findall(r"\d+", wanted))
        part = body[first : last + 1]
        said = f"bytes {first}-{first + len(part) - 1}/{len(body)}"
        return Reply(206, {"content-range": said}, part) if part else Reply(416, {})
