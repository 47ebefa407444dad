"""The pair engine. docs/architecture.md shows how its four choices fit together."""
