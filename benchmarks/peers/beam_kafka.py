"""Beam's own reader before our transforms: BROKER TOPIC EXPANSION_PORT TOKENIZER OUTPUT FLAGS..."""

import json
import sys

import apache_beam as beam
from apache_beam.io.kafka import ReadFromKafka
from apache_beam.options.pipeline_options import PipelineOptions

from transforms import Tokenize, WriteShards

if __name__ == "__main__":
    broker, topic, port, tokenizer, output, *flags = sys.argv[1:]
    flags += "--environment_type=LOOPBACK", "--streaming", "--checkpointing_interval=10000"
    settings = {"bootstrap.servers": broker, "auto.offset.reset": "earliest"}
    with beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        _ = (
            pipeline
            | ReadFromKafka(settings, [topic], expansion_service=f"localhost:{port}")
            | beam.MapTuple(lambda _, value: json.loads(value)["text"])
            | Tokenize(tokenizer, batch_seconds=5)
            | WriteShards(output)
        )
