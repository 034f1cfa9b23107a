"""Ids to rows: special tokens, windows, packing and padding. Nothing here knows a recipe."""
