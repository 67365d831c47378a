"""The evaluator: paths, joins, module state, and moving objects to run time."""
