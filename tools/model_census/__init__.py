"""The code of tools/census."""
