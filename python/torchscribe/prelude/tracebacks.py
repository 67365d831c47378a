"""Libraries that read an error's traceback only to quote their generated code, as all our errors do."""

from __future__ import annotations

import sys
from typing import Any

from torch.fx.graph_module import _WrappedCall

from ..frontend.model.registry import replaces, stands_in_for


@replaces("jinja2.debug.rewrite_traceback_stack")
def _error_of_template(source: Any = None) -> Any:
    return sys.exc_info()[1]


@stands_in_for(_WrappedCall)
class WrappedCall:
    """What `torch.fx` puts around the call of a `GraphModule`."""

    cls: Any
    cls_call: Any

    def __call__(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self.cls_call is None:
            return super(self.cls, module).__call__(*arguments, **keywords)  # type: ignore[misc]
        return self.cls_call(module, *arguments, **keywords)
