"""A SemEval config's scores for each head, as the mean and the standard deviation over seeds.

    python -m experiments.semeval_scores [--config=semeval] [--seeds=5]

The runs are kept under runs/, where they resume, and where a student finds its teacher.
"""

from absl import app, flags

from experiments.common import kept_run, mean_and_spread, print_table

CONFIG = flags.DEFINE_string("config", "semeval", "The config to run.")
SEEDS = flags.DEFINE_integer("seeds", 5, "How many seeds, from 0.", lower_bound=1)


def main(_: list[str]) -> None:
    runs = [kept_run(CONFIG.value, {"seed": seed})[1] for seed in range(SEEDS.value)]
    metric, splits = runs[0]["metric"], list(runs[0]["splits"])

    def cell(head: str, split: str) -> str:
        return mean_and_spread([100 * (run["heads"][head]["splits"][split][metric] or 0) for run in runs])

    print_table([metric, *splits], [[head, *(cell(head, split) for split in splits)] for head in runs[0]["heads"]])


if __name__ == "__main__":
    app.run(main)
