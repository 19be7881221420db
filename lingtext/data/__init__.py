"""Where rows come from: published corpora and their downloads, users' files, and the splits of either."""
