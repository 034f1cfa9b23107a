"""The published dataset: its manifest, card and tokenizer, its files' owner, and its reader."""
