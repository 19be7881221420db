"""Compiled loops over plain arrays. Nothing here knows about configs, files or texts as strings.

A list of strings or texts is two arrays: `data`, the items end to end, and `bounds` or `offsets`, int64 [items + 1], of
where each starts. Three idioms recur, all for speed:

- An index is cast to an unsigned type, which spares Numba's check for a negative one.
- A *branch-free append* always writes an item just past the end of a list, and advances the end only to keep it. That
  is quicker than an `if` which the processor cannot predict.
- An output is allocated for the worst case and cut to size at the end. Pages that are never written take no memory.
"""
