"""Named tuples that kernels receive as one pointer.

Numba would pass each array in them as seven or more separate arguments, to every helper. That
slows both the calls and their compilation.
"""

from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

Class = TypeVar("Class", bound=type)


class Reference(types.Type):
    def __init__(self, fields: types.NamedTuple) -> None:
        self.fields, self.instance_class = fields, fields.instance_class
        super().__init__(f"&{fields.name}")

    @property
    def key(self) -> types.NamedTuple:
        return self.fields


def by_reference(cls: Class) -> Class:
    """For a named tuple that is made in Python. It lives until the kernel returns."""
    typeof_impl.register(cls)(_type_of)
    return cls


def _type_of(value: Any, context: Any) -> Reference:
    members = [typeof_impl(member, context) for member in value]
    return Reference(types.NamedTuple(members, type(value)))


@register_model(Reference)
class _Pointer(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Reference) -> None:
        super().__init__(manager, kind, manager[kind.fields].get_value_type().as_pointer())

    def from_argument(self, builder: Any, value: Any) -> Any:
        value.add_attribute("noalias")  # A tuple never changes, so loops need read it only once.
        return value


@unbox(Reference)
def _place_on_stack(kind: Reference, value: Any, caller: Any) -> NativeValue:
    native = caller.unbox(kind.fields, value)
    pointer = cgutils.alloca_once_value(caller.builder, native.value)
    return NativeValue(pointer, native.is_error, native.cleanup)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, kind: Reference, name: str) -> types.Type:
        return kind.fields[kind.fields.fields.index(name)]


@lower_getattr_generic(Reference)
def _read_field(context: Any, builder: Any, kind: Reference, pointer: Any, name: str) -> Any:
    return builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.fields.fields.index(name)))
