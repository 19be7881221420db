"""The experiments behind the manual's figures."""

import os

from lingtext.core.cache import cache_dir

# Many experiments empty the cache, so that they time extraction. Only those that say so time compilation too.
os.environ.setdefault("LINGTEXT_KERNEL_CACHE_DIR", str(cache_dir()))
