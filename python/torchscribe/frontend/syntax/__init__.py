"""What each kind of syntax node does. Importing a file adds its forms to `walker.FORMS`."""

from . import classes, expressions, handlers, loops, patterns, statements, yields  # noqa: F401
