"""Reads Kafka topics with confluent-kafka and fastavro.

read_avro.py BROKERS REGISTRY print TOPIC
    prints each record's key and value as JSON.
read_avro.py BROKERS REGISTRY compare HANDOVER_MS TOPIC...
    compares the records that Debezium wrote before HANDOVER_MS with the later ones of pgcdc, in
    Avro or in JSON with schemas, and prints the topic and the part of each difference.
"""
import io
import json
import sys
from collections.abc import Iterator
from typing import Any

import fastavro
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

registry = SchemaRegistryClient({"url": sys.argv[2]})


def read_records(topics: list[str]) -> Iterator[Message]:
    consumer = Consumer({"bootstrap.servers": sys.argv[1], "group.id": "unused", "enable.auto.commit": False,
                         "enable.partition.eof": True, "fetch.wait.max.ms": 10})
    metadata = consumer.list_topics().topics
    pending = {(topic, index) for topic in topics for index in metadata[topic].partitions}
    consumer.assign([TopicPartition(topic, index, OFFSET_BEGINNING) for topic, index in pending])
    while pending:
        record = consumer.poll(60)
        if record.error():
            pending.discard((record.topic(), record.partition()))
        else:
            yield record
    consumer.close()


def split_payload(data: bytes | None) -> tuple[Any, dict[str, Any]]:
    """Returns the schema, and the fields: each as its bytes for Avro, and as JSON otherwise."""
    if data is None:
        return None, {}
    if data[0]:
        wrapper = json.loads(data, parse_float=str)
        return wrapper["schema"], wrapper["payload"]
    schema = json.loads(registry.get_schema(int.from_bytes(data[1:5], "big")).schema_str)
    body = io.BytesIO(data[5:])
    fastavro.schemaless_reader(body, schema)
    assert not body.read(), "the record has trailing bytes"
    row_schema = dict(schema, fields=[field for field in schema["fields"] if field["name"] in ("before", "after")])
    body.seek(0)
    fastavro.schemaless_reader(body, row_schema)
    row_bytes = data[5:5 + body.tell()]
    body.seek(0)
    return schema, dict(fastavro.schemaless_reader(body, schema), row_bytes=row_bytes)


def find_differences(expected: Any, actual: Any, path: str) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected.keys() | actual.keys():
            yield from find_differences(expected.get(key, "(absent)"), actual.get(key, "(absent)"), f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for left, right in zip(expected, actual):
            name = left.get("field", left.get("name", "")) if isinstance(left, dict) else ""
            yield from find_differences(left, right, f"{path}[{name}]")
    elif repr(expected) != repr(actual):
        print(f"{path}: {expected!r:.300} != {actual!r:.300}", file=sys.stderr)
        yield path


def describe_record(record: Message) -> dict[str, Any]:
    schema, value = split_payload(record.value())
    return {"key": record.key(), "key_schema": split_payload(record.key())[0], "schema": schema, "value": value}


def compare_topics(handover_ms: int, topics: list[str]) -> None:
    # Python's dates cannot hold every year of the samples.
    fastavro.read.LOGICAL_READERS.clear()
    records: dict[str, tuple[list[Any], list[Any]]] = {topic: ([], []) for topic in topics}
    for record in read_records(topics):
        records[record.topic()][record.timestamp()[1] > handover_ms].append(describe_record(record))
    for topic, (expected, actual) in records.items():
        assert expected and actual, f"topic {topic} lacks the records of one producer"
        # The number of heartbeats varies, and Debezium may have stopped before its last END.
        for left, right in zip(expected, actual, strict=".public." in topic):
            for path in find_differences(left, right, topic + " "):
                print(path)


if sys.argv[3] == "compare":
    compare_topics(int(sys.argv[4]), sys.argv[5:])
else:
    deserialize = AvroDeserializer(registry)
    for message in read_records(sys.argv[4:]):
        print(json.dumps({"key": deserialize(message.key(), None), "value": deserialize(message.value(), None)},
                         default=str))
