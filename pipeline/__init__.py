"""The `tokenbeam` command: options, the job graph, runners and what the user sees."""
