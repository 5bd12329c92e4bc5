"""MinIO, Azurite and fake-gcs-server on free loopback ports.

`python -m servers COMMAND...` runs a command beside Azurite.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from places import Azure, Gcs
from rig import TOOLS
from rig.emulator import AZURE_ACCOUNT, AZURE_KEY, Emulator, free_port, offline_environment
from rig.waiting import eventually

MINIO_KEYS = {"AWS_ACCESS_KEY_ID": "minio-user", "AWS_SECRET_ACCESS_KEY": "minio-secret"}


@contextlib.contextmanager
def _running(folder: Path, port: int, command: list[str | Path], env: dict[str, str]) -> Iterator[str]:
    log = folder / "server.log"
    with log.open("wb") as output:
        server = subprocess.Popen(
            command,
            env=offline_environment() | env | {"HOME": str(folder)},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )

    def listens() -> bool:
        if server.poll() is not None:
            raise RuntimeError(f"{command[0]} ended:\n{log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[Emulator]:
    """Unlike ministack, it checks signatures. Its clients need `MINIO_KEYS`."""
    port = free_port()
    settings = {
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_ROOT_PASSWORD": MINIO_KEYS["AWS_SECRET_ACCESS_KEY"],
        "MINIO_ROOT_USER": MINIO_KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_UPDATE": "off",
    }
    command: list[str | Path] = [
        TOOLS / "minio/bin/minio",
        "server",
        f"--address=127.0.0.1:{port}",
        "data",
    ]
    with _running(folder, port, command, settings) as endpoint:
        yield Emulator(endpoint, folder / "server.log")


@contextlib.contextmanager
def azurite(folder: Path) -> Iterator[Azure]:
    port, program = free_port(), TOOLS / "azurite/node_modules/azurite/dist/src/blob/main.js"
    flags = f"--blobHost 127.0.0.1 --blobPort {port} --inMemoryPersistence --disableTelemetry --silent"
    accounts = {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with _running(folder, port, ["node", program, *flags.split()], accounts) as endpoint:
        yield Azure(endpoint)


@contextlib.contextmanager
def fake_gcs(folder: Path) -> Iterator[Gcs]:
    port = free_port()
    flags = f"-scheme http -host 127.0.0.1 -port {port} -backend memory -log-level error"
    flags += f" -public-host 127.0.0.1:{port} -external-url http://127.0.0.1:{port}"
    with _running(folder, port, [TOOLS / "gcs/fake-gcs-server", *flags.split()], {}) as endpoint:
        yield Gcs(endpoint)


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with tempfile.TemporaryDirectory() as folder, azurite(Path(folder)) as azure:
        azure.container("suite")
        env = os.environ | {"LAKEMIRROR_TEST_AZURITE": azure.connection_string}
        return subprocess.run(command, env=env, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
