"""A real one-node Kafka on free loopback ports, from Maven Central."""

import os
import socket
import subprocess
import time
from pathlib import Path

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    GroupCoordinatorNotAvailableError,
    GroupLoadInProgressError,
    NotCoordinatorForGroupError,
)

from tests.support.oap import free_ports

VERSION = "4.4.0"
USER, PASSWORD = "skyeval", "broker-secret"
POM = f"""<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>skyeval</groupId><artifactId>test-kafka</artifactId><version>1</version>
  <dependencies><dependency>
    <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
  </dependency></dependencies>
</project>
"""


def _java():
    jars = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / f"skyeval-test-kafka-{VERSION}"
    if not (jars / "ready").exists():
        jars.mkdir(parents=True, exist_ok=True)
        (jars / "pom.xml").write_text(POM)
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={jars}"]
        subprocess.run(["mvn", "-B", "-q", *goal], cwd=jars, check=True)
        (jars / "ready").touch()
    return ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*"]


class Kafka:
    """Use it in a `with` block. A restart keeps the ports and the data.

    `address` is plain. Given tests.support.certificates, `addresses` also has SSL, which wants a client
    certificate, and SASL_PLAINTEXT and SASL_SSL, which take USER and PASSWORD by PLAIN or SCRAM.
    """

    def __init__(self, folder, certificates=None):
        self._folder = Path(folder) / "kafka"
        self._folder.mkdir(parents=True)
        self._config = self._folder / "server.properties"
        names = ["CONTROLLER", "PLAINTEXT", *(["SSL", "SASL_PLAINTEXT", "SASL_SSL"] if certificates else [])]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in self._ports.items()}
        self.address = self.addresses["PLAINTEXT"]
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{address}" for name, address in self.addresses.items()),
            "listener.security.protocol.map": ",".join(
                ["CONTROLLER:PLAINTEXT", *(f"{name}:{name}" for name in names[1:])]
            ),
            "log.dirs": self._folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 3000,
        } | (self._secure(certificates) if certificates else {})
        self._config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        arguments = ["format", "-t", "c2t5ZXZhbC10ZXN0LTAwMQ", "-c", self._config, *users]
        subprocess.run([*_java(), "kafka.tools.StorageTool", *arguments], check=True)

    def _secure(self, certificates):
        keystore = self._folder / "keystore.pem"
        keystore.write_text(certificates.key.read_text() + certificates.cert.read_text())
        security = "org.apache.kafka.common.security"
        modules = {
            "plain": f'{security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            "scram-sha-256": f"{security}.scram.ScramLoginModule required;",
            "scram-sha-512": f"{security}.scram.ScramLoginModule required;",
        }
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
        } | {
            f"listener.name.{listener}.{mechanism}.sasl.jaas.config": module
            for listener in ("sasl_plaintext", "sasl_ssl")
            for mechanism, module in modules.items()
        }

    def start(self):
        log = self._folder / "kafka.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [*_java(), "kafka.Kafka", self._config], stdout=output, stderr=output
            )
        deadline = time.monotonic() + 120
        while not self._listening():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise AssertionError(f"Kafka did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.2)
        return self

    def _listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._ports["PLAINTEXT"])) == 0

    def stop(self):
        self._process.kill()
        self._process.wait()

    async def _admin(self, ask):
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        try:
            await admin.start()
            return await ask(admin)
        finally:
            await admin.close()

    async def create_topic(self, name, partitions=1):
        await self._admin(lambda admin: admin.create_topics([NewTopic(name, partitions, 1)]))

    async def topics(self):
        return await self._admin(lambda admin: admin.list_topics())

    async def committed(self, group):
        """How many messages the group has committed, over all partitions."""
        try:
            offsets = await self._admin(lambda admin: admin.list_consumer_group_offsets(group))
        except (GroupCoordinatorNotAvailableError, GroupLoadInProgressError, NotCoordinatorForGroupError):
            return None  # the broker has only just started
        return sum(max(position.offset, 0) for position in offsets.values())

    async def produce(self, topic, values, **options):
        async with AIOKafkaProducer(bootstrap_servers=self.address, linger_ms=5, **options) as producer:
            sent = [await producer.send(topic, value, key=b"%d" % at) for at, value in enumerate(values)]
            for delivery in sent:
                await delivery

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
