"""One warm JVM with a release of Hudi, driven over loopback."""

import functools
import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from py4j.java_collections import ListConverter, MapConverter
from py4j.java_gateway import GatewayParameters, JavaClass, JavaGateway
from py4j.protocol import Py4JJavaError

from rig import TOOLS
from rig.emulator import offline_environment
from rig.waiting import eventually

JAVA = Path(__file__).resolve().parent / "java"

OPENED = (
    "java.io java.lang java.lang.invoke java.lang.reflect java.net java.nio java.util "
    "java.util.concurrent java.util.concurrent.atomic java.util.stream sun.nio.ch sun.util.calendar"
)

# The tables are tiny, so warming up is most of the cost.
OPTIONS = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-XX:+UseTransparentHugePages",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:-PrintWarnings",
    "-XX:ReservedCodeCacheSize=200m",
    "-Xms700m",
    "-Xmx2g",
    "-Xmn300m",
    "-Dfile.encoding=UTF-8",
    "-Djol.skipDynamicAttach=true",
    "-Djol.skipHotspotSAAttach=true",
    *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in OPENED.split()),
]


def number_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def class_path(release: str) -> list[Path]:
    """The bundle supplies Hudi's common classes. Releases without one go before a later bundle."""
    jars = TOOLS / "real" / "jars"
    first = [TOOLS / "real" / "hudi", JAVA, *sorted(jars.glob(f"hudi-*-{release}.jar"))]
    if number_of(release) < (0, 14):
        first += [jars / "jol-core-0.16.jar", jars / "hbase-common-2.4.9.jar"]
        release = "0.15.0"
    bundles = TOOLS.glob(f"jars/hudi-spark3.5-bundle_2.12-{release}.jar")
    spark = next(TOOLS.glob("spark/lib/python*/site-packages/pyspark/jars"))
    return [*first, *bundles, spark / "*"]


def explain(error: Py4JJavaError) -> str:
    """The innermost cause and where Hudi threw it, without the paths and times of one run."""
    cause = error.java_exception
    while (inner := cause.getCause()) is not None:
        cause = inner
    frames = (frame.toString() for frame in cause.getStackTrace())
    place = next((frame for frame in frames if frame.startswith("org.apache.hudi")), "")
    return f"{cause.toString().splitlines()[0][:300]} at {place.removeprefix('org.apache.hudi.')}"


class Jvm:
    """`folder` is the bucket `lake`, under the schemes s3a and hdfs."""

    def __init__(self, release: str, folder: Path) -> None:
        self.release = release
        self.number = number_of(release)
        scratch = folder / f".jvm-{release}"
        scratch.mkdir(exist_ok=True)
        command = [
            *("java", *OPTIONS, f"-Dbucket.root={folder}", f"-Djava.io.tmpdir={scratch}"),
            *("-cp", os.pathsep.join(map(str, class_path(release)))),
            *("py4j.GatewayServer", "--die-on-broken-pipe", "--enable-auth", "0"),
        ]
        local = {"LC_ALL": "C.UTF-8", "SPARK_LOCAL_HOSTNAME": "localhost", "SPARK_LOCAL_IP": "127.0.0.1"}
        printed = scratch / "stdout"
        with printed.open("w") as output:
            self._process = subprocess.Popen(
                command,
                cwd=scratch,
                env=offline_environment() | local,
                stdin=subprocess.PIPE,
                stdout=output,
            )
        eventually(lambda: self._process.poll() is not None or printed.read_text().count("\n") >= 2)
        port, token = printed.read_text().split()[:2]
        self._gateway = JavaGateway(
            gateway_parameters=GatewayParameters(port=int(port), auth_token=token)
        )
        self._client = self._gateway._gateway_client
        self.java = functools.cache(lambda name: JavaClass(name, self._client))
        self.bucket = self.java("Bucket")
        self.nothing = self.hudi("common.util.Option").empty()
        self.conf = self.hadoop = self.java("org.apache.hadoop.conf.Configuration")()
        if self.number >= (0, 15):
            self.conf = self.hudi("storage.hadoop.HadoopStorageConfiguration")(self.conf)
        self.context = self.hudi("client.common.HoodieJavaEngineContext")(self.conf)
        self._forbid_timeline_server()

    def _forbid_timeline_server(self) -> None:
        """It listens on every interface, and CompactionAdminClient takes no settings to turn it off."""
        setting = self.hudi("config.HoodieWriteConfig").EMBEDDED_TIMELINE_SERVER_ENABLE
        overwrite(setting, "defaultValue", "false")

    def hudi(self, name: str) -> Any:
        return self.java(f"org.apache.hudi.{name}")

    def some(self, value: Any) -> Any:
        return self.hudi("common.util.Option").of(value)

    def list(self, items: Iterable[Any]) -> Any:
        return ListConverter().convert(items, self._client)

    def map(self, items: Mapping[str, Any]) -> Any:
        return MapConverter().convert(items, self._client)

    def properties(self, values: Mapping[str, str]) -> Any:
        """Sent as one text, since each call is a round trip."""
        text = "\n".join(f"{key}={value}" for key, value in values.items())
        properties = self.hudi("common.config.TypedProperties")()
        properties.load(self.java("java.io.StringReader")(text))
        return properties

    def meta_client(self, base: str) -> Any:
        builder = self.hudi("common.table.HoodieTableMetaClient").builder()
        return builder.setConf(self.conf).setBasePath(base).build()

    def time_of(self, instant: Any) -> str:
        return str(instant.requestedTime() if self.number >= (1,) else instant.getTimestamp())

    def move_to(self, zone: str) -> None:
        """As if the JVM had just started there: Hudi remembers its first zone, and its last instant."""
        zones = self.java("java.util.TimeZone")
        zones.setDefault(zones.getTimeZone(zone))
        if self.number >= (0, 11):
            local = self.hudi("common.model.HoodieTimelineTimeZone").LOCAL
            if self.number >= (0, 13):
                overwrite(local, "zoneId", zones.getDefault().toZoneId())
            self.hudi("common.table.timeline.HoodieInstantTimeGenerator").setCommitTimeZone(local)
        last = "LAST_INSTANT_TIME" if self.number >= (1,) else "lastInstantTime"
        self.static("common.table.timeline.HoodieInstantTimeGenerator", last).set("0")

    def static(self, hudi_class: str, name: str) -> Any:
        """The value of a private static field."""
        field = self.hudi(hudi_class)._java_lang_class.getDeclaredField(name)
        field.setAccessible(True)
        return field.get(None)

    def await_workers(self) -> None:
        """The tasks of a parallel stream go on after one of them has thrown."""
        pool = self.java("java.util.concurrent.ForkJoinPool").commonPool()
        pool.awaitQuiescence(60, self.java("java.util.concurrent.TimeUnit").SECONDS)

    def close(self) -> None:
        self._gateway.close()
        self._process.kill()
        self._process.communicate()


def overwrite(instance: Any, name: str, value: Any) -> None:
    """Sets a private field."""
    field = instance.getClass().getDeclaredField(name)
    field.setAccessible(True)
    field.set(instance, value)


def each(iterator: Any) -> Iterator[Any]:
    """The items of a Java iterator, which is then closed."""
    try:
        while iterator.hasNext():
            yield iterator.next()
    finally:
        iterator.close()
