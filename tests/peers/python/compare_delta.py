"""compare_delta.py (LAKE ROWS)...: compares the Delta tables under each LAKE with the source rows in
the file ROWS, which is as in source_rows.py.

deltalake reads the log and pyarrow the files. DuckDB must count the same rows, and no file's
statistics may exclude one of its values. Exits with status 1 after a difference.
"""
import collections
import datetime
import decimal
import json
import os
import re
import struct
import sys

import duckdb
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from deltalake import DeltaTable

sys.dont_write_bytecode = True
sys.path.append(os.path.join(os.path.dirname(__file__), "../../support"))
from source_rows import convert_scalar, parse_array, report_differences


def escape_name(name):
    return re.sub(rb"^_|[^\w-]", lambda match: b"~%02X" % match[0][0], name.encode()).decode()


def normalize(value, arrow_type, type_name):
    """Converts the server's text, or a result of parse_array(), to the value of `arrow_type`."""
    if value is None:
        return None
    if pyarrow.types.is_list(arrow_type):
        return [normalize(element, arrow_type.value_type, type_name) for element in value]
    if pyarrow.types.is_boolean(arrow_type):
        return value == "t"
    if pyarrow.types.is_integer(arrow_type):
        return int(value)
    if pyarrow.types.is_floating(arrow_type):
        code = "f" if pyarrow.types.is_float32(arrow_type) else "d"
        return struct.unpack(code, struct.pack(code, float(value)))[0]
    if pyarrow.types.is_decimal(arrow_type):
        return decimal.Decimal(value)
    if pyarrow.types.is_binary(arrow_type):
        return bytes.fromhex(value[2:])
    if pyarrow.types.is_date(arrow_type):
        return datetime.date.fromisoformat(value)
    if pyarrow.types.is_timestamp(arrow_type):
        return datetime.datetime.fromisoformat(value)
    return convert_scalar(value, type_name) if type_name.startswith("timestamp") else value


def get_expected_value(text, arrow_type, base_type, element_type):
    if text is not None and pyarrow.types.is_list(arrow_type):
        return normalize(parse_array(text, "box" if element_type == "box" else "text"), arrow_type, element_type)
    return normalize(text, arrow_type, base_type)


def format_value(value, element_type):
    """An array that is stored as a string may quote its elements differently."""
    if element_type and isinstance(value, str) and value.startswith("{"):
        return parse_array(value, element_type)
    if isinstance(value, list):
        return [format_value(element, None) for element in value]
    return value.isoformat() if isinstance(value, datetime.datetime) else value


def has_valid_files(directory, table, row_count):
    actions = pyarrow.table(table.get_add_actions(flatten=True)).to_pylist()
    paths = [f"{directory}/{action['path']}" for action in actions]
    for path, action in zip(paths, actions):
        rows = pyarrow.parquet.ParquetFile(path).read()
        assert action["num_records"] == rows.num_rows and action["size_bytes"] == os.path.getsize(path), path
        for name, column in zip(rows.column_names, rows.columns):
            assert action.get(f"null_count.{name}") in (None, column.null_count), (path, name)
            if action.get(f"min.{name}") is not None:
                bounds = pyarrow.compute.min_max(column).as_py()
                assert (action[f"min.{name}"], action[f"max.{name}"]) == (bounds["min"], bounds["max"]), (path, name)
    query = "SELECT count(hash(t)) FROM read_parquet(?, union_by_name = true) t"
    return not paths or duckdb.execute(query, [paths]).fetchone()[0] == row_count


def compare_table(lake, source):
    directory = f"{lake}/{escape_name(source['schema'])}/{escape_name(source['table'])}"
    table = DeltaTable(directory)
    rows = table.to_pyarrow_table()
    # Only PostgreSQL 18 publishes generated columns.
    columns = [(index, *column[:3]) for index, column in enumerate(source["columns"])
               if column[0] in rows.column_names or not column[3]]
    assert sorted(rows.column_names) == sorted(name for _, name, _, _ in columns), (directory, rows.column_names)
    expected = collections.Counter(
        repr([format_value(get_expected_value(row[index], rows.schema.field(name).type, base, element), element)
              for index, name, base, element in columns]) for row in source["rows"])
    actual = collections.Counter(
        repr([format_value(row[name], element) for _, name, _, element in columns]) for row in rows.to_pylist())
    return report_differences(directory, expected, actual) and (
        lake.startswith("s3://") or has_valid_files(directory, table, rows.num_rows))


results = []
for lake_path, rows_path in zip(sys.argv[1::2], sys.argv[2::2]):
    with open(rows_path, encoding="utf-8") as lines:
        results += [compare_table(lake_path, json.loads(line)) for line in lines]
sys.stdout.flush()
# The interpreter can abort while it waits for pyarrow's threads.
os._exit(0 if results and all(results) else 1)
