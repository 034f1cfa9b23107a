"""The commit protocol: the lease, resume planning, and the phases that change an output directory.

docs/commit-protocol.md describes it, and `protocol` has the phases.
"""
