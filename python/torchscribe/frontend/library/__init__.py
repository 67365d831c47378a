"""Models of the callables that have no Python source, or whose source is of no use. Importing them registers them."""

import importlib
import pkgutil

from ... import prelude

for _package, _path in ((__name__, __path__), (prelude.__name__, prelude.__path__)):
    for _module in pkgutil.iter_modules(_path):
        importlib.import_module(f"{_package}.{_module.name}")
