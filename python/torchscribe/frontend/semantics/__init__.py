"""Python's object model: calls, attributes, operators, iteration and errors."""
