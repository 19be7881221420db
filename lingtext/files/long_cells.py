"""A CSV reader that accepts cells of any length.

`csv.reader` refuses a cell of more than 131,072 characters. Raising `csv.field_size_limit` would affect the whole
process, and raising it only while reading would still affect other threads. CPython keeps the limit in the instance of
the module that implements `csv`, so this file loads a second instance and raises the limit on that one alone.
"""

import importlib.util

_spec = importlib.util.find_spec("_csv")
assert _spec and _spec.loader
_parser = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_parser)
_parser.field_size_limit(2**31 - 1)

# Use these in place of `csv.reader` and `csv.Error`. This reader's errors are not instances of `csv.Error`.
reader = _parser.reader
Error = _parser.Error
