"""Makes texts equal that a reader takes for the same text."""

import pyarrow as pa
import pyarrow.compute as pc


def caseless(strings: pa.Array) -> pa.Array:
    """Returns a key for each string, which is equal for strings that differ only in Unicode form, width or case."""
    return pc.utf8_lower(pc.utf8_normalize(strings, "NFKC"))
