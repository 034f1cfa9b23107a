"""Commands that show and check a dataset: `preview` before a job, `inspect` and `verify` after."""
