"""From a function or a module to a program."""
