"""The `dcell-audit` command."""
