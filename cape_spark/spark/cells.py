"""Arrow tables made small for the shuffle, at a fraction of what compressing all their columns would cost."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa


class Squeezed(NamedTuple):
    names: list[str]
    narrow: dict[str, tuple[np.integer, np.ndarray]]
    """The columns of whole numbers that lie close together: the least, and each one's distance from it."""
    compressed: pa.Buffer | None
    """The other columns."""

    @staticmethod
    def of(rows: pa.Table) -> "Squeezed":
        narrow = {}
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            if pa.types.is_integer(column.type) and not column.null_count:
                values = column.to_numpy()
                least = values.min()
                if (kind := np.min_scalar_type(int(values.max()) - int(least))).itemsize < 8:
                    narrow[name] = least, np.subtract(values, least, out=np.empty(len(values), kind), casting="unsafe")
        others = [name for name in rows.column_names if name not in narrow]
        return Squeezed(rows.column_names, narrow, _compress(rows.select(others)) if others else None)

    def table(self) -> pa.Table:
        others = pa.ipc.open_stream(self.compressed).read_all() if self.compressed else {}
        wide = {
            name: np.add(distances, least, dtype=least.dtype, casting="unsafe")
            for name, (least, distances) in self.narrow.items()
        }
        return pa.table([wide[name] if name in wide else others[name] for name in self.names], self.names)


def _compress(rows: pa.Table) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", -1), use_threads=False)
    with pa.ipc.new_stream(stream, rows.schema, options=options) as writer:
        writer.write_table(rows)
    return stream.getvalue()
