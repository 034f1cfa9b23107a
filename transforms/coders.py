"""How Beam encodes blocks and shards. The PTransforms import them from here, which registers it."""

import pickle

import apache_beam as beam

from transforms.encoding.elements import Block, Shard


class _ElementCoder(beam.coders.Coder):
    """Beam measures elements even between fused steps, by default by pickling all their data."""

    def encode(self, value: Block | Shard) -> bytes:
        return pickle.dumps(value, protocol=5)

    def decode(self, encoded: bytes) -> Block | Shard:
        return pickle.loads(encoded)

    def estimate_size(self, value: Block | Shard) -> int:
        if isinstance(value, Block):
            return sum(batch.size for batch in value.batches)
        return value.rows.nbytes if value.rows else 0


beam.coders.registry.register_coder(Block, _ElementCoder)
beam.coders.registry.register_coder(Shard, _ElementCoder)
