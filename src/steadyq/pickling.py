"""The pickler that sends the user's code to other processes."""

import dataclasses
import io
import marshal
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import cloudpickle
import equinox as eqx


def dumps(value: object) -> bytes:
    """Pickle a value for `pickle.loads`, including the classes and functions of a script or a notebook."""
    _Pickler(content := io.BytesIO()).dump(value)
    return content.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle drops its file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented or not (isinstance(value, type) and issubclass(value, eqx.Module)):
            return reduced
        static = {field.name: field.metadata.get("static", False) for field in dataclasses.fields(value)}
        return partial(_class_with_fields, reduced[0], static), *reduced[1:]


def _class_with_fields(make: Callable[..., type], static: dict[str, bool], *arguments: Any) -> type:
    """cloudpickle makes an empty class and then fills it, but Equinox reads the fields as it is made."""
    metaclass, name, bases, namespace, *rest = arguments
    fields = {field: eqx.field(static=is_static) for field, is_static in static.items()}
    extra = {"__annotations__": dict.fromkeys(static, Any), "__init__": lambda self: None}
    return make(metaclass, name, bases, namespace | fields | extra, *rest)
