"""Plain VSLNet's lead over the `text` baseline on validation videos, at each simulated noise level.

    python benchmarks/calibrate_noise.py public charades-sta --noise 2.4 2.8 3.2

A profile's noise is the level at which that lead is about ten points of R1@0.5. No test score is read.
"""

from dataclasses import replace

import tyro

from vmrlib.report.scores import guessing, scores
from vmrlib.report.tables import means
from vmrlib.runs.run import View
from vmrlib.study import Study


def main(profile: str, dataset: str, /, noise: tuple[float, ...] = (), jobs: int | None = None) -> None:
    """Without --noise, measures the profile's own level."""
    study = Study(profile, datasets=[dataset], seeds=1, jobs=jobs)
    (run,) = study.runs("vslnet", dataset)
    corpus, val = run.corpus, View("val")
    runs = {
        level: [replace(run, corpus=replace(corpus, features=replace(corpus.features, noise=level)))]
        for level in noise or [study.profile.data(dataset).noise]
    }
    for level, group in study.train(runs, also=[val]).items():
        model, text = means(scores({"model": group, "text": guessing(group)}, "who", on=val))["R1@0.5"]
        print(f"{dataset}, noise {level:g}: VSLNet {model:.1f}, text {text:.1f}, lead {model - text:+.1f}")


if __name__ == "__main__":
    tyro.cli(main)
