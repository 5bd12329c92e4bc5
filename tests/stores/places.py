"""Azure containers and GCS buckets, read and written as `rig.bucket.Bucket` is."""

import base64
import contextlib
import hmac
import http.client
import json
from dataclasses import dataclass
from urllib.parse import quote, urlencode, urlsplit
from xml.etree import ElementTree

from rig.bucket import Bucket
from rig.emulator import AZURE_ACCOUNT, AZURE_KEY, unique


def _send(method: str, url: str, body: bytes = b"", headers: dict[str, str] | None = None) -> bytes:
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=300)) as connection:
        connection.request(method, f"{parts.path}?{parts.query}", body, headers or {})
        response = connection.getresponse()
        content = response.read()
    # As on S3, deleting what is absent succeeds.
    assert response.status < 300 or (method, response.status) == ("DELETE", 404), (url, content)
    return content


@dataclass(frozen=True)
class Azure:
    server: str

    @property
    def endpoint(self) -> str:
        return f"{self.server}/{AZURE_ACCOUNT}"

    @property
    def env(self) -> dict[str, str]:
        return {"AZURE_STORAGE_ENDPOINT": self.endpoint}

    @property
    def connection_string(self) -> str:
        return f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={self.endpoint};"

    def sas(self, permissions: str = "rwdlc") -> str:
        """A shared access signature for the whole account."""
        fields = {"sp": permissions, "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z"}
        version = "2020-12-06"
        signed = [AZURE_ACCOUNT, permissions, "b", "sco", "", fields["se"], "", "", version, "", ""]
        digest = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(signed).encode(), "sha256")
        return urlencode(fields | {"sv": version, "sig": base64.b64encode(digest).decode()})

    def container(self, name: str | None = None) -> "Container":
        container = Container(self, name or unique("container"))
        container.send("PUT", "", {"restype": "container"})
        return container


class Container(Bucket):
    """Its `s3` is an `Azure`."""

    def send(
        self,
        method: str,
        key: str,
        query: dict[str, str] | None = None,
        body: bytes = b"",
        headers: dict[str, str] | None = None,
    ) -> bytes:
        path = f"{self.name}/{quote(key)}" if key else self.name
        url = f"{self.s3.endpoint}/{path}?{self.s3.sas()}&{urlencode(query or {})}"
        return _send(method, url, body, headers)

    def url(self, prefix: str = "") -> str:
        return f"abfss://{self.name}@{AZURE_ACCOUNT}.dfs.core.windows.net/{prefix}".rstrip("/")

    def put(self, key: str, data: bytes = b"") -> None:
        self.send("PUT", key, body=data, headers={"x-ms-blob-type": "BlockBlob"})

    def put_hadoop_folder(self, key: str) -> None:
        self.send("PUT", key, headers={"x-ms-blob-type": "BlockBlob", "x-ms-meta-hdi_isfolder": "true"})

    def get(self, key: str) -> bytes:
        return self.send("GET", key)

    def delete(self, key: str) -> None:
        self.send("DELETE", key)

    def keys(self, prefix: str = "") -> list[str]:
        folder = f"{prefix}/" if prefix else ""
        query = {"restype": "container", "comp": "list", "prefix": folder}
        listing = ElementTree.fromstring(self.send("GET", "", query))
        assert not listing.findtext("NextMarker")
        return [(it.text or "").removeprefix(folder) for it in listing.iterfind("Blobs/Blob/Name")]


@dataclass(frozen=True)
class Gcs:
    endpoint: str

    @property
    def env(self) -> dict[str, str]:
        return {"STORAGE_EMULATOR_HOST": self.endpoint}

    def bucket(self) -> "GcsBucket":
        name = unique("bucket")
        request = json.dumps({"name": name}).encode()
        _send("POST", f"{self.endpoint}/storage/v1/b?project=p", request)
        return GcsBucket(self, name)


class GcsBucket(Bucket):
    """Its `s3` is a `Gcs`. It is only written."""

    def url(self, prefix: str = "") -> str:
        return f"gs://{self.name}/{prefix}".rstrip("/")

    def put(self, key: str, data: bytes = b"") -> None:
        query = urlencode({"uploadType": "media", "name": key})
        _send("POST", f"{self.s3.endpoint}/upload/storage/v1/b/{self.name}/o?{query}", data)

    def delete(self, key: str) -> None:
        _send("DELETE", f"{self.s3.endpoint}/storage/v1/b/{self.name}/o/{quote(key, safe='')}")
