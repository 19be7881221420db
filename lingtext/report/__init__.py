"""Why a model says what it does: explanations of single texts, and each run's report."""
