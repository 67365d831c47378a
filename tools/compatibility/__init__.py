"""Checks that need other environments than the checkout's: tools/versions and tools/check-packages."""
