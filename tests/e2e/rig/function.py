"""The mirroring function with a state table and two queues of its own, behind a proxy."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import events, proxy, runtime
from rig.binaries import binary
from rig.emulator import Emulator
from rig.runtime import Answer


@dataclass(frozen=True)
class Function:
    """Nothing delivers the queues' messages but `deliver`."""

    aws: Emulator
    runtime: runtime.Runtime
    proxy: proxy.Proxy
    state_table: str
    live: str
    backfill: str

    def invoke(self, event: Any, timeout: float = 240) -> Answer:
        return self.runtime.invoke(event, timeout)

    def handle(self, *bodies: events.Event, timeout: float = 240) -> Answer:
        """Invokes it with a batch, all of which must succeed."""
        answer = self.invoke(events.sqs(*bodies), timeout)
        assert answer.failed == [], answer.lines
        return answer

    def subscribe(self, source: str, mirror: str, **fields: Any) -> str:
        """Puts a subscription's item, and returns its id."""
        name = hashlib.sha256(f"{source}\n{mirror}".encode()).hexdigest()[:12]
        document = json.dumps({"source": source, "mirror": mirror, **fields})
        item = {"pk": {"S": "subscription"}, "sk": {"S": name}, "json": {"S": document}}
        self.aws.client("dynamodb").put_item(TableName=self.state_table, Item=item)
        return name

    def unsubscribe(self, name: str) -> None:
        key = {"pk": {"S": "subscription"}, "sk": {"S": name}}
        self.aws.client("dynamodb").delete_item(TableName=self.state_table, Key=key)

    def items(self) -> dict[str, dict[str, Any]]:
        """The state table, by sort key."""
        items = self.aws.client("dynamodb").scan(TableName=self.state_table)["Items"]
        return {item["sk"]["S"]: item for item in items}

    def checkpoint(self, mirror: str) -> Any:
        return json.loads(self.items()[mirror]["checkpoint"]["S"])

    def amend(self, mirror: str, **attributes: str) -> None:
        """Sets attributes of a table's item."""
        item = self.items()[mirror] | {name: {"S": value} for name, value in attributes.items()}
        self.aws.client("dynamodb").put_item(TableName=self.state_table, Item=item)

    def let_scrub_fall_due(self, mirror: str) -> None:
        """Makes it years since a pass first saw the replica."""
        checkpoint = self.checkpoint(mirror)
        assert checkpoint["scrubs"]["countedFrom"]
        checkpoint["scrubs"] = {"countedFrom": "2020-01-01T00:00:00Z"}
        self.amend(mirror, checkpoint=json.dumps(checkpoint))

    def take(self, queue: str, wait: int = 0) -> list[events.Event]:
        """Empties a queue, after waiting up to `wait` seconds for a delayed message."""
        sqs = self.aws.client("sqs")
        bodies: list[events.Event] = []
        while messages := sqs.receive_message(
            QueueUrl=queue, MaxNumberOfMessages=10, WaitTimeSeconds=0 if bodies else wait
        ).get("Messages"):
            for message in messages:
                bodies.append(json.loads(message["Body"]))
                sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
        return bodies

    def deliver(self, queue: str) -> list[Answer]:
        """Hands a queue's messages to the function until none is due."""
        answers = []
        while bodies := self.take(queue):
            answers.append(self.handle(*bodies))
        return answers


@contextlib.contextmanager
def running(aws: Emulator, folder: Path, env: dict[str, str] | None = None) -> Iterator[Function]:
    """`env` overrides the function's settings; an empty value unsets one."""
    table, live, backfill = aws.state_table(), aws.queue(), aws.queue()
    with proxy.running(aws.endpoint) as before:
        settings = {
            "AWS_ENDPOINT_URL": before.endpoint,
            "LAKEMIRROR_BACKFILL_QUEUE_URL": backfill,
            "LAKEMIRROR_QUEUE_URL": live,
            "LAKEMIRROR_STATE_TABLE": table,
        }
        program, log = binary("lakemirror-function"), folder / f"{table}.log"
        with runtime.running(program, aws.env | settings | (env or {}), log) as warm:
            yield Function(aws, warm, before, table, live, backfill)
