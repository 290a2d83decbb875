"""The promises of docs/reliability.md, each with a test."""
