"""Stand-ins for code that has no usable source, in plain Python. They are compiled like a user's code, never run."""
