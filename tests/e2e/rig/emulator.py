"""ministack on a free loopback port. `python -m rig.emulator COMMAND...` runs a command beside one."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import urllib.request
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from rig.bucket import Bucket
from rig.waiting import eventually

REGION = "us-east-1"
ACCOUNT = "000000000000"
# The emulator takes this key for the account's root user.
ROOT_KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
AZURE_ACCOUNT = "lake"
AZURE_KEY = "dGVzdA=="


def offline_environment(endpoint: str | None = None) -> dict[str, str]:
    """This process's environment, with no way left to reach a cloud or to find real credentials."""
    endpoint = endpoint or f"http://127.0.0.1:{free_port()}"
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "AZURE_", "GOOGLE_", "LAKEMIRROR_", "XDG_"))
    }
    return inherited | {
        **ROOT_KEYS,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": REGION,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AZURE_STORAGE_ACCOUNT_KEY": AZURE_KEY,
        "AZURE_STORAGE_ACCOUNT_NAME": AZURE_ACCOUNT,
        "AZURE_STORAGE_ENDPOINT": endpoint,
        "DOCKER_HOST": "unix:///nonexistent/docker.sock",
        "NO_PROXY": "127.0.0.1,localhost",
        "SAM_CLI_TELEMETRY": "0",
        "STORAGE_EMULATOR_HOST": endpoint,
        "no_proxy": "127.0.0.1,localhost",
    }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def unique(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex[:8]}"


def policy(statements: list[dict[str, Any]]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


class Emulator:
    """A running ministack. `env` points any AWS client at it, as the root user."""

    def __init__(self, endpoint: str, log: Path) -> None:
        self.endpoint = endpoint
        self.log = log
        self.env = offline_environment(endpoint)
        self._session = boto3.Session(region_name=REGION)
        self._clients: dict[str, Any] = {}

    def in_region(self, region: str) -> "Emulator":
        other = Emulator(self.endpoint, self.log)
        other.env |= {"AWS_DEFAULT_REGION": region, "AWS_REGION": region}
        other._session = boto3.Session(region_name=region)
        return other

    def client(self, service: str, keys: dict[str, str] | None = None) -> Any:
        """A boto3 client: the root user's, or one with the `keys` of `assume`."""
        if keys is None:
            if service not in self._clients:
                self._clients[service] = self.client(service, ROOT_KEYS)
            return self._clients[service]
        return self._session.client(
            service,
            endpoint_url=self.endpoint,
            aws_access_key_id=keys["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=keys["AWS_SECRET_ACCESS_KEY"],
            aws_session_token=keys.get("AWS_SESSION_TOKEN"),
            config=Config(proxies={}, read_timeout=300, max_pool_connections=16),
        )

    def bucket(self, name: str = "bucket") -> Bucket:
        """A new, empty bucket."""
        bucket = Bucket(self.client("s3"), unique(name))
        self.client("s3").create_bucket(Bucket=bucket.name)
        return bucket

    def state_table(self) -> str:
        """The name of a new, empty state table."""
        name = unique("state")
        keys = {"pk": "HASH", "sk": "RANGE"}
        self.client("dynamodb").create_table(
            TableName=name,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": key, "KeyType": kind} for key, kind in keys.items()],
            AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in keys],
        )
        return name

    def queue(self) -> str:
        """The URL of a new, empty queue."""
        return str(self.client("sqs").create_queue(QueueName=unique("queue"))["QueueUrl"])

    def role(self, statements: list[dict[str, Any]]) -> str:
        """The ARN of a new role with these policy statements. Only `iam_aws` enforces them."""
        iam, name = self.client("iam"), unique("role")
        trust = {"Effect": "Allow", "Principal": {"AWS": ACCOUNT}, "Action": "sts:AssumeRole"}
        role = iam.create_role(RoleName=name, AssumeRolePolicyDocument=policy([trust]))
        if statements:
            iam.put_role_policy(RoleName=name, PolicyName="test", PolicyDocument=policy(statements))
        return str(role["Role"]["Arn"])

    def assume(self, role_arn: str) -> dict[str, str]:
        """A role's credentials, as environment variables."""
        answer = self.client("sts").assume_role(RoleArn=role_arn, RoleSessionName="test")
        return {
            "AWS_ACCESS_KEY_ID": answer["Credentials"]["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": answer["Credentials"]["SecretAccessKey"],
            "AWS_SESSION_TOKEN": answer["Credentials"]["SessionToken"],
        }


@contextlib.contextmanager
def running(folder: Path, *, enforce_iam: bool = False) -> Iterator[Emulator]:
    """Starts an emulator that keeps its log and temporary files in `folder`."""
    port = free_port()
    emulator = Emulator(f"http://127.0.0.1:{port}", folder / "ministack.log")
    # Deployed functions inherit all of this, the endpoint included.
    settings = {
        "AUTH": str(enforce_iam).lower(),
        "BIND_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "MINISTACK_HOST": "127.0.0.1",
        "SFTP_ENABLED": "0",
        "TMPDIR": str(folder),
    }
    with emulator.log.open("wb") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "ministack"],
            env=emulator.env | settings,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def healthy() -> bool:
        if server.poll() is not None:
            raise RuntimeError(f"ministack ended:\n{emulator.log.read_text()}")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(f"{emulator.endpoint}/_ministack/health", timeout=5).close()
        except OSError:
            return False
        return True

    try:
        eventually(healthy)
        yield emulator
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as emulator:
        ours = {name: value for name, value in os.environ.items() if name.startswith("LAKEMIRROR_")}
        env = emulator.env | ours | {"LAKEMIRROR_TEST_ENDPOINT": emulator.endpoint}
        return subprocess.run(command, env=env, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
