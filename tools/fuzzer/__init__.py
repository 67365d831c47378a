"""Generates programs, and compares each with eager PyTorch. `tools/fuzz` runs it."""
