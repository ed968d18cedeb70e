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
    """Each column of lists or of pictures is a modality. Of the rest, only those with a given or usual name count."""
    try:
        with local_copy(path) as copy, pq.ParquetFile(copy) as file:
            schema = file.schema_arrow
            texts = columns.texts_among(schema.names)
            text_columns = [name for own in texts.values() for name in own]
            for name in {*columns.labels, *columns.targets, *text_columns} - set(schema.names):
                raise GatepoolError(f"{path}: {unknown('column', name, schema.names)}")
            labels = [*columns.labels, *columns.targets] or [
                name for name in schema.names if name.lower() in LABEL_NAMES
            ]
            about = {name: name.lower() for name in schema.names if name.lower() in ("key", "split", "group")}
            inputs = [field for field in schema if field.name.lower() not in LABEL_NAMES and field.name not in labels]
            features = {
                field.name: _innermost(field.type).to_pandas_dtype() for field in inputs if _holds_numbers(field.type)
            }
            pictures = [
                field.name for field in inputs if pa.types.is_struct(field.type) and "bytes" in field.type.names
            ]
            if "path" in map(str.lower, schema.names) and not (features or pictures):
                raise GatepoolError(f"{path}: files that a table names are read from CSV or TSV, not from Parquet")

            wanted = list(dict.fromkeys([*about, *labels, *features, *pictures, *text_columns]))
            for row in (row for batch in file.iter_batches(_ROWS_AT_ONCE, columns=wanted) for row in batch.to_pylist()):
                yield (
                    {about.get(name, name): row[name] for name in [*about, *labels]}
                    | {name: np.array(row[name], dtype) if row[name] else None for name, dtype in features.items()}
                    | {name: row[name] and (row[name]["bytes"] or b"") for name in pictures}
                    | {
                        name: [text for each in own if row[each] for text in np.ravel(row[each]).tolist()] or None
                        for name, own in texts.items()
                    }
                )
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise GatepoolError(f"{path}: cannot be read as Parquet of features: {error}") from error


def _holds_numbers(kind: pa.DataType) -> bool:
    inner = _innermost(kind)
    return inner is not kind and (pa.types.is_floating(inner) or pa.types.is_integer(inner))


def _innermost(kind: pa.DataType) -> pa.DataType:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return _innermost(kind.value_type) if is_list else kind
