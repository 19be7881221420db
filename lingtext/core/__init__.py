"""What every layer shares: errors, typed settings, registries, the cache, threads and files on disk."""
