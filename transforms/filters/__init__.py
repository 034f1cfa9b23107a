"""What leaves a record out on purpose: a condition, its length, a copy, or an evaluation set."""
