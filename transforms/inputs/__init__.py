"""Lists the input of a job: files, their splits, and the unread ranges of Kafka topics."""
