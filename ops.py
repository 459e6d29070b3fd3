"""The builders of all ops, for use inside `trace` and legalizers. See docs/ops.md."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .dialects.ops import *
else:
    import sys
    from types import FunctionType, ModuleType

    from .dialects import ops as _families

    def _publish(source, name, **namespaces):
        """Makes `name` a module of the builders in `source`, without its classes and helpers."""
        found = vars(source)
        listed = found.get("__all__", found)
        public = {n: found[n] for n in listed if isinstance(found[n], FunctionType)} | namespaces
        module = sys.modules.setdefault(name, ModuleType(name, source.__doc__))
        vars(module).update(public, __all__=sorted(public), __dir__=lambda: public)
        return module

    _publish(
        _families,
        __name__,
        image=_publish(_families.image, f"{__name__}.image"),
        vision=_publish(_families.vision, f"{__name__}.vision"),
        nn=_publish(_families.nn, f"{__name__}.nn"),
    )
