"""The suites behind scripts/compare, and what they share."""
