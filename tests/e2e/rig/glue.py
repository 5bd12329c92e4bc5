"""A Glue Data Catalog for each region, as strict as Glue where the emulator is lenient.

It pages, keeps the limits of botocore's model, replaces whole definitions and checks signatures.
"""

import contextlib
import functools
import json
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import boto3
import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.validate import ParamValidator

from rig.emulator import ACCOUNT, ROOT_KEYS
from rig.proxy import QuietHandler, serving

Json = dict[str, Any]
KEY_ID, SECRET = ROOT_KEYS["AWS_ACCESS_KEY_ID"], ROOT_KEYS["AWS_SECRET_ACCESS_KEY"]


class GlueError(Exception):
    """Its one argument is the error's code."""


@dataclass
class Entry:
    table: Json
    version: int = 0
    partitions: dict[tuple[str, ...], Json] = field(default_factory=dict)


@dataclass
class Database:
    definition: Json
    entries: dict[str, Entry] = field(default_factory=dict)


def _found(held: dict[Any, Any], key: Any) -> Any:
    if key not in held:
        raise GlueError("EntityNotFoundException")
    return held[key]


def _add(held: dict[Any, Any], key: Any, value: Any) -> None:
    if key in held:
        raise GlueError("AlreadyExistsException")
    held[key] = value


@functools.cache
def _model() -> Any:
    return botocore.session.get_session().get_service_model("glue")


def _check(action: str, request: Json) -> None:
    shape = _model().operation_model(action).input_shape
    if ParamValidator().validate(request, shape).has_errors():
        raise GlueError("InvalidInputException")
    for name, value in request.items():
        size = len(value) if isinstance(value, list | str) else value
        if isinstance(size, int) and size > shape.members[name].metadata.get("max", size):
            raise GlueError("ValidationException")


class Glue:
    """`before` sees each request, and `before_item` each partition of a batch. Both may raise."""

    def __init__(self, page: int = 1000) -> None:
        self.endpoint = ""
        self.page = page
        self.regions: dict[str, dict[str, Database]] = defaultdict(dict)
        self.before: Callable[[str, Json], None] = lambda action, request: None
        self.before_item: Callable[[str], None] = lambda value: None
        self._requests: list[tuple[str, str]] = []

    def client(self, region: str) -> Any:
        return boto3.client(
            "glue",
            region_name=region,
            endpoint_url=self.endpoint,
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            config=Config(proxies={}),
        )

    def take_writes(self) -> Counter[tuple[str, str]]:
        """By region and action, since the last call."""
        requests, self._requests = self._requests, []
        return Counter(it for it in requests if not it[1].startswith("Get"))

    def answer(self, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        """Header names are in lower case."""
        region, action = headers["authorization"].split("/")[2], headers["x-amz-target"].split(".")[1]
        request = json.loads(body)
        self._requests.append((region, action))
        try:
            self.before(action, request)
            _check(action, _sample(request))
            return 200, json.dumps(self._perform(self.regions[region], action, request) or {}).encode()
        except GlueError as error:
            status = 500 if str(error) == "InternalServiceException" else 400
            return status, json.dumps({"__type": str(error), "Message": f"{action} failed."}).encode()

    def _perform(self, databases: dict[str, Database], action: str, request: Json) -> Json | None:
        added = {"CatalogId": ACCOUNT, "CreateTime": 1.8e9}
        match action:
            case "GetDatabases":
                every = [it.definition | added for it in databases.values()]
                return self._paged("DatabaseList", every, request)
            case "GetDatabase":
                return {"Database": _found(databases, request["Name"]).definition | added}
            case "CreateDatabase":
                _add(databases, request["DatabaseInput"]["Name"], Database(request["DatabaseInput"]))
            case "UpdateDatabase":
                _found(databases, request["Name"]).definition = request["DatabaseInput"]
            case "DeleteDatabase":
                _found(databases, request["Name"])
                del databases[request["Name"]]
            case _ if "Partition" in action:
                entries = _found(databases, request["DatabaseName"]).entries
                return self._on_partitions(_found(entries, request["TableName"]), action, request)
            case _:
                return self._on_tables(_found(databases, request["DatabaseName"]), action, request)
        return None

    def _on_tables(self, database: Database, action: str, request: Json) -> Json | None:
        def shown(entry: Entry) -> Json:
            return entry.table | {
                "CatalogId": ACCOUNT,
                "CreatedBy": "etl",
                "DatabaseName": request["DatabaseName"],
                "IsRegisteredWithLakeFormation": False,
                "UpdateTime": 1.8e9 + entry.version,
                "VersionId": str(entry.version),
            }

        entries = database.entries
        match action:
            case "GetTables":
                return self._paged("TableList", [shown(it) for it in entries.values()], request)
            case "GetTable":
                return {"Table": shown(_found(entries, request["Name"]))}
            case "CreateTable":
                _add(entries, request["TableInput"]["Name"], Entry(request["TableInput"]))
            case "UpdateTable":
                entry = _found(entries, request["TableInput"]["Name"])
                if request.get("VersionId", str(entry.version)) != str(entry.version):
                    raise GlueError("ConcurrentModificationException")
                entry.table, entry.version = request["TableInput"], entry.version + 1
            case "DeleteTable":
                _found(entries, request["Name"])
                del entries[request["Name"]]
            case _:
                raise GlueError("InvalidAction")
        return None

    def _on_partitions(self, entry: Entry, action: str, request: Json) -> Json | None:
        held = entry.partitions

        def create(partition: Json) -> None:
            _add(held, tuple(partition["Values"]), partition)

        def update(partition: Json) -> None:
            _found(held, tuple(partition["Values"]))
            held[tuple(partition["Values"])] = partition

        match action:
            case "GetPartitions":
                page = self._paged("Partitions", list(held.values()), request)
                added = {"CreationTime": 1.8e9} | {
                    it: request[it] for it in ("DatabaseName", "TableName")
                }
                return page | {"Partitions": [it | added for it in page["Partitions"]]}
            case "BatchCreatePartition":
                return self._batch(create, request["PartitionInputList"], "PartitionValues")
            case "BatchUpdatePartition":
                inputs = [it["PartitionInput"] for it in request["Entries"]]
                assert [it["Values"] for it in inputs] == [
                    it["PartitionValueList"] for it in request["Entries"]
                ]
                return self._batch(update, inputs, "PartitionValueList")
            case "DeletePartition":
                _found(held, tuple(request["PartitionValues"]))
                del held[tuple(request["PartitionValues"])]
                return None
        raise GlueError("InvalidAction")

    def _batch(self, write: Callable[[Json], None], partitions: list[Json], values: str) -> Json:
        errors = []
        for partition in partitions:
            try:
                self.before_item("/".join(partition["Values"]))
                write(partition)
            except GlueError as error:
                detail = {"ErrorCode": str(error), "ErrorMessage": "It failed."}
                errors.append({values: partition["Values"], "ErrorDetail": detail})
        return {"Errors": errors}

    def _paged(self, name: str, items: list[Json], request: Json) -> Json:
        """A full last page is followed by an empty one."""
        start = int(request.get("NextToken", 0))
        end = start + min(self.page, request.get("MaxResults", 100))
        return {name: items[start:end]} | ({"NextToken": str(end)} if end <= len(items) else {})


def _sample(request: Json) -> Json:
    """A batch with its length, and only its first item to check: botocore is slow."""
    return {
        name: value[:1] * (1 if len(value) <= 100 else len(value)) if isinstance(value, list) else value
        for name, value in request.items()
    }


def _is_signed(headers: dict[str, str], body: bytes) -> bool:
    parts = re.fullmatch(
        rf"AWS4-HMAC-SHA256 Credential={KEY_ID}/\d+/([^/]+)/glue/aws4_request, "
        r"SignedHeaders=(\S+), Signature=(\w+)",
        headers["authorization"],
    )
    if not parts:
        return False
    signed = {name: headers[name] for name in parts[2].split(";")}
    request = AWSRequest("POST", f"http://{headers['host']}/", signed, body)
    request.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials(KEY_ID, SECRET), "glue", parts[1])
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return bool(signer.signature(text, request) == parts[3])


@contextlib.contextmanager
def running(page: int = 1000) -> Iterator[Glue]:
    """Serves on a free loopback port. Give its `endpoint` as AWS_ENDPOINT_URL_GLUE."""
    glue, one_at_a_time = Glue(page), threading.Lock()

    class Handler(QuietHandler):
        def do_POST(self) -> None:
            headers, body = {name.lower(): it for name, it in self.headers.items()}, self.body()
            status, answer = 400, b'{"__type": "InvalidSignatureException"}'
            if _is_signed(headers, body):
                with one_at_a_time:
                    status, answer = glue.answer(headers, body)
            self.answer(status, {"Content-Type": "application/x-amz-json-1.1"}, answer)

    with serving(Handler) as address:
        glue.endpoint = f"http://{address}"
        yield glue
