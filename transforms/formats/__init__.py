"""Bytes to Arrow and back: readers of input files, and writers of shards."""
