"""The stored state of an output directory: typed models, and the store that reads and writes them.

docs/commit-protocol.md describes the files.
"""
