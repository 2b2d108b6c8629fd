"""Named arrays in one Arrow file, which is read back without copying: the format of a run's working files."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from cape_spark.storage.paths import StorePath


def write_bundle(file: StorePath, arrays: Mapping[str, Any]) -> None:
    with file.writing() as stream:
        pack_bundle(stream, arrays)


def pack_bundle(stream: pa.NativeFile, arrays: Mapping[str, Any]) -> None:
    """Values are numpy arrays of any shape, or Arrow arrays."""
    layouts, columns = {}, {}
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            layouts[name] = (array.dtype.str, array.shape)
            array = pa.array(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        columns[name] = pa.LargeListArray.from_arrays([0, len(array)], array)
    batch = pa.record_batch(columns, metadata={"numpy": json.dumps(layouts)})
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)
    with pa.ipc.new_file(stream, batch.schema, options=options) as writer:
        writer.write_batch(batch)


def read_bundle(file: StorePath) -> dict[str, Any]:
    """The arrays are read-only, and those of a local file are memory-mapped."""
    return unpack_bundle(file.read())


def unpack_bundle(content: pa.Buffer) -> dict[str, Any]:
    batch = pa.ipc.open_file(content).get_batch(0)
    arrays = {name: batch[name].values for name in batch.schema.names}
    for name, (dtype, shape) in json.loads(batch.schema.metadata[b"numpy"]).items():
        arrays[name] = arrays[name].to_numpy().view(dtype).reshape(shape)
    return arrays
