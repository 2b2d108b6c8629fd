"""Spark's parent of Python workers in local mode. It does once what each worker would do for itself."""

import gc
import os
import sys
from importlib import import_module


def main() -> None:
    # Spark puts its own archives first. They hold no bytecode, and some versions index them again for each task.
    home = os.environ.get("SPARK_HOME", "")
    if os.path.basename(home) == "pyspark" and os.path.dirname(home) in sys.path:  # the same code is installed
        sys.path[:] = [entry for entry in sys.path if not entry.startswith(f"{home}/")]
        sys.path_importer_cache.clear()
    for name in ("pyspark.worker", "pandas", "pyarrow.dataset", "pyarrow.parquet"):
        import_module(name)
    import_module("numba.core.registry").cpu_target.target_context.refresh()
    gc.freeze()  # a worker collects after each task
    import_module("pyspark.daemon").manager()


if __name__ == "__main__":
    main()
