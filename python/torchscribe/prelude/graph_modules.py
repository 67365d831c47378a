"""What `torch.fx` puts around the call of a `GraphModule`."""

from __future__ import annotations

from typing import Any

from torch.fx.graph_module import _WrappedCall

from ..frontend.model.registry import stands_in_for


@stands_in_for(_WrappedCall)
class WrappedCall:
    """The original also reads an error's traceback, to quote the generated code, as all our errors do."""

    cls: Any
    cls_call: Any

    def __call__(self, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if self.cls_call is None:
            return super(self.cls, module).__call__(*arguments, **keywords)  # type: ignore[misc]
        return self.cls_call(module, *arguments, **keywords)
