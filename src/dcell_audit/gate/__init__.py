"""The CI gate: a policy, and what it makes of the results."""
