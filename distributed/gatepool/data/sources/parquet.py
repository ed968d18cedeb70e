from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gatepool.data.arrays import LABEL_NAMES
from gatepool.data.sources.columns import Columns
from gatepool.errors import GatepoolError, unknown
from gatepool.storage import Location, local_copy

_ROWS_AT_ONCE = 64


def read_parquet(path: Location, columns: Columns) -> Iterator[dict[str, Any]]:
    """Each list column is a modality. Of the rest, only those that are named or have a usual name count."""
    try:
        with local_copy(path) as copy, pq.ParquetFile(copy) as file:
            schema = file.schema_arrow
            texts = [name for own in columns.texts_among(schema.names).values() for name in own]
            for name in {*columns.labels, *columns.targets, *texts} - set(schema.names):
                raise GatepoolError(f"{path}: {unknown('column', name, schema.names)}")
            labels = [*columns.labels, *columns.targets] or [
                name for name in schema.names if name.lower() in LABEL_NAMES
            ]
            about = {name: name.lower() for name in schema.names if name.lower() in ("key", "split", "group")}
            features = [
                field.name for field in schema if _holds_numbers(field.type) and field.name.lower() not in LABEL_NAMES
            ]
            for batch in file.iter_batches(
                _ROWS_AT_ONCE, columns=list(dict.fromkeys([*about, *labels, *features, *texts]))
            ):
                for row in batch.to_pylist():
                    for name in set(features) - set(labels):
                        row[name] = (
                            np.array(row[name], _innermost(schema.field(name).type).to_pandas_dtype())
                            if row[name]
                            else None
                        )
                    yield {about.get(name, name): value for name, value in row.items()}
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise GatepoolError(f"{path}: cannot be read as Parquet of features: {error}") from error


def _holds_numbers(kind: pa.DataType) -> bool:
    inner = _innermost(kind)
    return inner is not kind and (pa.types.is_floating(inner) or pa.types.is_integer(inner))


def _innermost(kind: pa.DataType) -> pa.DataType:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return _innermost(kind.value_type) if is_list else kind
