"""A Beam pipeline with an element for each record, on two workers: TOKENIZER OUTPUT FOLDER."""

import json
import sys

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from tokenizers import Tokenizer


class Encode(beam.DoFn):
    def __init__(self, path):
        self._path = path

    def setup(self):
        self._tokenizer = Tokenizer.from_file(self._path)

    def process(self, line):
        (encoding,) = self._tokenizer.encode_batch_fast([json.loads(line)["text"]])
        yield {"input_ids": encoding.ids, "attention_mask": encoding.attention_mask}


if __name__ == "__main__":
    tokenizer, output, folder = sys.argv[1:]
    schema = pa.schema({"input_ids": pa.list_(pa.int32()), "attention_mask": pa.list_(pa.int8())})
    options = PipelineOptions(["--direct_running_mode=multi_threading", "--direct_num_workers=2"])
    with beam.Pipeline("FnApiRunner", options) as pipeline:
        rows = pipeline | beam.io.ReadFromText(f"{folder}/*.jsonl") | beam.ParDo(Encode(tokenizer))
        rows | beam.io.WriteToParquet(f"{output}/part", schema)
