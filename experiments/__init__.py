"""The experiments behind the manual's figures."""

import os

from lingtext.core.cache import cache_dir

# Many experiments empty the cache, so that they time extraction. Only those that say so time compilation too.
os.environ.setdefault("LINGTEXT_KERNEL_CACHE_DIR", str(cache_dir()))
# An installed package has its bytecode, so a timed process must not compile every import again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
