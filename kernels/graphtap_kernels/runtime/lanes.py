"""LLVM's masked vectors, for the CPU's intrinsics. It lowers them for any processor."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

LANES = 16
I32, I64 = ir.IntType(32), ir.IntType(64)


def vector_of(kind: Any) -> Any:
    return ir.VectorType(kind, LANES)


class Lanes:
    """Builds an intrinsic's instructions, in which the first `count` lanes are live."""

    def __init__(self, context: Any, builder: Any, count: Any) -> None:
        self._context, self._builder = context, builder
        self.live = builder.icmp_signed("<", self.numbers(I32), self.each(count, I32))

    def numbers(self, kind: Any) -> Any:
        return vector_of(kind)(list(range(LANES)))

    def each(self, value: Any, kind: Any) -> Any:
        """A 64-bit integer, in every lane."""
        builder = self._builder
        one = builder.insert_element(vector_of(kind)(None), builder.trunc(value, kind), I32(0))
        return builder.shuffle_vector(one, one, vector_of(I32)(None))

    def address(self, kind: Any, array: Any, position: Any) -> Any:
        data = self._context.make_array(kind)(self._context, self._builder, array).data
        return self._builder.gep(data, [position])

    def _call(self, name: str, result: Any, *values: Any) -> Any:
        kind, builder = ir.FunctionType(result, [value.type for value in values]), self._builder
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    def load(self, address: Any, kind: Any) -> Any:
        arguments = address, I32(1), self.live, vector_of(kind)(None)
        return self._call(f"llvm.masked.load.v{LANES}{kind}.p0", vector_of(kind), *arguments)

    def gather(self, address: Any, places: Any) -> Any:
        """Of 32-bit integers."""
        table = self._builder.bitcast(address, ir.PointerType())
        addresses = self._builder.gep(table, [places], source_etype=I32)
        addresses.type = vector_of(ir.PointerType())  # llvmlite knows no vectors of offsets.
        arguments = addresses, I32(4), self.live, vector_of(I32)(None)
        return self._call(f"llvm.masked.gather.v{LANES}i32.v{LANES}p0", vector_of(I32), *arguments)

    def compress(self, values: Any, is_kept: Any) -> Any:
        name = f"llvm.experimental.vector.compress.v{LANES}{values.type.element}"
        return self._call(name, values.type, values, is_kept, values.type(ir.Undefined))

    def store(self, values: Any, address: Any) -> None:
        name = f"llvm.masked.store.v{LANES}{values.type.element}.p0"
        self._call(name, ir.VoidType(), values, address, I32(1), self.live)
