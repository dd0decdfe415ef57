"""Converts the output of dump_source_tables, in tests/helpers/source-rows.bash, to Python values.

Each line is a JSON object that describes one source table: "schema", "table", "columns" as [name,
base type, element type or null, is generated], and "rows" as lists of the server's text output.
"""
import collections
import math
import re

INTEGER_TYPES = {"int2", "int4", "int8", "oid"}
FLOAT_TYPES = {"float4", "float8"}
ARRAY_TOKEN = r'"((?:[^"\\]|\\.)*)"|([{}])|([^{}"%s]+)'


def convert_scalar(text: str, type_name: str):
    if type_name == "bool":
        return text == "t"
    if type_name in INTEGER_TYPES:
        return int(text)
    if type_name in FLOAT_TYPES:
        return "NaN" if text == "NaN" else float(text) + 0.0
    if type_name in ("timestamp", "timestamptz"):
        match = re.fullmatch(r"(\d{4}-\d\d-\d\d) ([\d:.]+)(\+00)?", text)
        return f"{match[1]}T{match[2]}{'Z' if match[3] else ''}" if match else text
    return text


def convert_element(text: str, type_name: str):
    value = convert_scalar(text, type_name)
    is_unsafe_integer = type_name in INTEGER_TYPES and abs(value) > 2**53
    return text if is_unsafe_integer or (isinstance(value, float) and math.isinf(value)) else value


def parse_array(literal: str, type_name: str) -> list:
    stack: list[list] = [[]]
    for match in re.finditer(ARRAY_TOKEN % (";" if type_name == "box" else ","), literal, re.S):
        quoted, brace, bare = match.groups()
        if brace == "{":
            stack.append([])
        elif brace == "}":
            stack[-2].append(stack.pop())
        elif bare == "NULL":
            stack[-1].append(None)
        else:
            stack[-1].append(convert_element(bare or re.sub(r"\\(.)", r"\1", quoted, flags=re.S), type_name))
    return stack[0][0]


def get_expected_value(text, type_name: str, element_type):
    if text is None:
        return None
    if element_type and text.startswith("{"):
        return parse_array(text, element_type)
    if type_name == "bytea":
        return bytes.fromhex(text[2:])
    value = convert_scalar(text, type_name)
    return int(value) if isinstance(value, bool) else value


def report_differences(label: str, expected: collections.Counter, actual: collections.Counter) -> bool:
    """Prints the rows that differ, and returns whether there are none."""
    for side, rows in ("source", expected - actual), ("target", actual - expected):
        for row in list(rows)[:10]:
            print(f"{label}: only in the {side}: {row[:2000]}")
    return expected == actual
