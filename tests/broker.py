"""A Kafka broker on loopback, and topics that remember what was written to them."""

import contextlib
import itertools
import json
import subprocess

from tests import services
from tests.services import ROOT

POM = ROOT / "tests" / "servers" / "kafka" / "pom.xml"
USER, PASSWORD = "reader", "correct-horse-7"
LOGIN = [
    "security.protocol=SASL_PLAINTEXT",
    "sasl.mechanism=PLAIN",
    f"sasl.username={USER}",
    f"sasl.password={PASSWORD}",
]

_numbers = itertools.count()


class Broker(contextlib.ExitStack):
    """`address` is open to all, and `guarded` asks for a password."""

    def __init__(self, folder):
        super().__init__()
        subprocess.run(["mvn", "-q", "-B", "-f", POM], check=True)
        self._port, guarded, control = (services.free_port() for _ in range(3))
        self.address, self.guarded = f"127.0.0.1:{self._port}", f"127.0.0.1:{guarded}"
        listeners = f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.guarded}"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        login += f' user_{USER}="{PASSWORD}";'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{control}",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{control}",
            "advertised.listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": login,
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
            "SASL_PLAINTEXT:SASL_PLAINTEXT",
            "log.dirs": folder / "data",
            "log.cleaner.backoff.ms": 200,
            "broker.session.timeout.ms": 4000,  # How long one that was killed is taken to be there.
            "broker.heartbeat.interval.ms": 500,
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
        }
        self._folder, self._settings = folder, folder / "server.properties"
        self._settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._java = [*services.JAVA, "-Xmx512m", "-cp", POM.parent / "target/dependency/*"]
        formatting = ["kafka.tools.StorageTool", "format", "-t", "q1Sh-9_ISia_zwGINzRvyQ", "-c"]
        subprocess.run([*self._java, *formatting, self._settings], check=True, capture_output=True)
        self._start()

    @contextlib.contextmanager
    def killed(self):
        self.close()
        try:
            yield
        finally:
            self._start()

    def _start(self):
        log = self.enter_context((self._folder / "log").open("a"))
        command = *self._java, "kafka.Kafka", self._settings
        self.enter_context(services.running(*command, port=self._port, stderr=log))


class Topic:
    """`messages` has what a reader should get, by partition and offset."""

    def __init__(self, broker, partitions=2, name=None, **config):
        from confluent_kafka.admin import AdminClient, NewTopic

        self.name, self.messages = name or f"topic-{next(_numbers)}", {}
        self.url = f"kafka://{broker.address}/{self.name}"
        self._settings = {"bootstrap.servers": broker.address, "log_level": 0}
        self._admin, self.partitions = AdminClient(self._settings), partitions
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        self._admin.create_topics([NewTopic(self.name, partitions, config=config)])[
            self.name
        ].result()
        self._wait_for_leaders()

    @property
    def texts(self):
        return [json.loads(value)["text"] for _, value in sorted(self.messages.items())]

    def producer(self, **settings):
        from confluent_kafka import Producer

        settings = {key.replace("_", "."): value for key, value in settings.items()}
        return Producer(self._settings | {"enable.idempotence": True} | settings)

    def send(self, values, partition=None, producer=None, keys=None, counts=True):
        """A string goes as the text of a JSON record. By default, partitions take turns."""
        sender, failures = self.producer() if producer is None else producer, []

        def delivered(error, message):
            failures.extend(filter(None, [error]))
            if counts:
                self.messages[message.partition(), message.offset()] = message.value()

        for number, value in enumerate(values):
            sender.produce(
                self.name,
                json.dumps({"text": value}) if isinstance(value, str) else value,
                keys and keys[number],
                number % self.partitions if partition is None else partition,
                delivered,
            )
        assert (sender.flush(120), failures) == (0, [])

    def read(self):
        """The values that a plain consumer gets now."""
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        settings = self._settings | {"group.id": "oracle", "enable.partition.eof": True}
        with contextlib.closing(Consumer(settings)) as consumer:
            partitions, values = range(self.partitions), []
            consumer.assign([TopicPartition(self.name, n, OFFSET_BEGINNING) for n in partitions])
            for _ in partitions:
                while not (message := consumer.poll(60)).error():
                    values.append(message.value())
        return values

    def expire(self, partition, offset):
        """As retention would."""
        from confluent_kafka import TopicPartition

        for future in self._admin.delete_records(
            [TopicPartition(self.name, partition, offset)]
        ).values():
            future.result()

    def grow(self, partitions):
        from confluent_kafka.admin import NewPartitions

        self._admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self.partitions = partitions
        self._wait_for_leaders()

    def configure(self, name, value):
        from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.name, incremental_configs=[entry])
        self._admin.incremental_alter_configs([resource])[resource].result()

    def delete(self):
        self._admin.delete_topics([self.name])[self.name].result()

    def _wait_for_leaders(self):
        def has_leaders():
            found = self._admin.list_topics(timeout=60).topics.get(self.name)
            return found and [p.leader for p in found.partitions.values()] == [1] * self.partitions

        services.wait_for(has_leaders)
