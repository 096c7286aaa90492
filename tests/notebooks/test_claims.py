"""The committed verdicts, against the notebooks that state the claims and the pages that quote them."""

import pandas as pd
import pytest
from notebook_cells import NOTEBOOKS, ROOT

from vmrlib.report.claims import VERDICTS
from vmrlib.report.manifest import read_table

PUBLIC = ROOT / "figures" / "public"


@pytest.fixture(scope="module")
def verdicts():
    return read_table(PUBLIC / "claims.csv", 1, 2).droplevel("paper")


def test_each_committed_claim_is_stated_in_one_notebook(verdicts):
    sources = [path.read_text(encoding="utf-8") for path in NOTEBOOKS]
    for claim in verdicts.index:
        assert sum(f'\\"{claim}\\"' in source for source in sources) == 1, claim


def test_the_readme_and_the_docs_quote_the_committed_results(verdicts):
    readme, methods = (
        (ROOT / name).read_text().replace("−", "-") for name in ("README.md", "docs/methods.md")
    )
    folders = PUBLIC, PUBLIC.with_name("charades-clip")
    shares, contest = (
        pd.concat(read_table(folder / f"{name}.csv", 2, levels) for folder in folders)
        for name, levels in (("shortcuts", 2), ("recipe", 3))
    )
    for protocol, row in shares["shortcut share", "share"].groupby("protocol"):
        assert f"| {protocol} | {' | '.join(f'{share:.2f}' for share in row)} |" in methods
    gains = contest["test gain"].xs("average", level="model").dropna()
    for value, low, high in gains[["R1@0.5", "low", "high"]].to_numpy():
        assert f"{value:+.1f} ({low:+.1f} to {high:+.1f})" in methods
    counts = [read_table(folder / "claims.csv", 1, 2)["verdict"].value_counts() for folder in folders]
    for name in VERDICTS:
        (line,) = (line for line in methods.splitlines() if line.startswith(f"| {name} |"))
        assert line.endswith(f"| {' | '.join(str(count.get(name, 0)) for count in counts)} |")

    recipe = gains["R1@0.5"].xs("recipe", level="method")
    margins, twins = (read_table(PUBLIC / f"audit_{name}.csv", 1, 2) for name in ("margins", "twins"))
    models = [("Charades-STA", "TimeChat-7B (paper)"), ("Charades-STA", "NumPro-FT")]
    leak = read_table(PUBLIC / "redis_readings.csv", 2, 2)["ours", "R1@0.5"]["annotated times"]
    count = counts[0]
    real_leak = read_table(folders[1] / "redis_readings.csv", 2, 2)["gain over best fixed span"]
    lead = real_leak.loc["annotated times"].loc["trained on it without queries"]
    assert lead["low"] < 0 and f"its lead is {lead.iloc[0]:.1f} points" in readme
    assert verdicts.loc["DEA helps on a resplit", "for"] == 0
    assert not verdicts.filter(like="The method helps", axis=0)["for"].any()
    for quoted in (
        f"never sees the video scores {margins['guess'][models[0]]:.1f} on Charades-STA",
        "TimeChat scores {:.1f} and NumPro-FT {:.1f}".format(*margins["R1@0.5"][models]),
        "they lose {:.1f} and {:.1f} points".format(*twins["lost"][models]),
        f"beat guessing by over {int(margins['margin']['QVHighlights'].min())} points",
        f"On ActivityNet that guess scores {margins['guess']['ActivityNet', 'NumPro-FT']:.1f}",
        f"no query scores {leak['trained on it without queries']:.1f}",
        f"{recipe['Charades-CD']:.1f} points on Charades-CD and {recipe['ActivityNet-CD']:.1f} on",
        f"{recipe['Charades-CLIP, resplit']:.1f} on a resplit",
        f"the papers' {len(verdicts)} [claims]",
        f"support {count['supported']} and do not support {count['not supported']}",
    ):
        assert quoted in readme
