"""Figures from the literature, in per cent, under our names. None of them was computed here.

`dataset` names the data that was scored, so Kong et al.'s `resplit` protocol is under the two CD sets.
Their Table 1 reached us with the Shuffle and Shuffle+DEA rows merged. We read each single row as plain
Shuffle, and have Shuffle+DEA under ReDis only. Of Table 2, only the first and last rows are legible.
"""

from collections.abc import Mapping
from io import StringIO

import pandas as pd

KONG, REN = "Kong et al.", "Ren et al."
MODEL_TITLES = {
    "viga": "ViGA",
    "vslnet": "VSLNet",
    "shuffle": "Shuffle",
    "qave": "QAVE",
    "span-transformer": "Span transformer",
    "2d-tan": "2D-TAN",
    "clip-span": "CLIP span model",
    "moment-detr": "Moment-DETR",
}

_KONG = """
table dataset        protocol    model       dea   bias_ratio R1@0.3 R1@0.5 R1@0.7 mIoU
1     charades-sta   traditional viga        False 93.04      71.21  45.05  20.27  44.57
1     charades-sta   traditional viga        True  93.04      71.53  45.35  20.99  44.68
1     charades-sta   traditional vslnet      False 84.77      64.30  47.31  30.19  45.15
1     charades-sta   traditional vslnet      True  84.77      67.04  48.76  30.22  46.88
1     charades-sta   traditional shuffle     False 63.58      66.34  50.55  34.26  46.81
1     charades-cd    resplit     viga        False 82.15      64.92  41.22  21.21  42.42
1     charades-cd    resplit     viga        True  82.15      66.99  41.48  22.04  43.95
1     charades-cd    resplit     vslnet      False 72.77      54.61  34.10  17.87  36.34
1     charades-cd    resplit     vslnet      True  72.77      62.19  41.48  21.24  40.80
1     charades-cd    resplit     shuffle     False 34.75      64.95  46.67  27.08  44.30
1     charades-sta   redis       viga        False 36.83      33.76  17.38  5.98   21.94
1     charades-sta   redis       viga        True  36.83      44.56  26.28  10.95  29.61
1     charades-sta   redis       vslnet      False 50.78      35.20  8.94   3.55   26.76
1     charades-sta   redis       vslnet      True  50.78      48.76  30.58  17.45  35.13
1     charades-sta   redis       shuffle     False 31.52      42.14  25.85  11.76  27.81
1     charades-sta   redis       shuffle     True  31.52      59.85  43.40  25.48  41.66
1     activitynet    traditional viga        False 94.91      59.61  35.79  16.96  40.12
1     activitynet    traditional viga        True  94.91      59.70  37.34  17.95  40.50
1     activitynet    traditional vslnet      False 78.80      55.32  39.24  24.05  41.27
1     activitynet    traditional vslnet      True  78.80      57.61  41.02  25.71  42.04
1     activitynet    traditional shuffle     False 88.49      60.56  44.58  27.52  44.28
1     activitynet-cd resplit     viga        False 81.25      41.72  24.85  10.96  29.86
1     activitynet-cd resplit     viga        True  81.25      52.25  26.89  11.33  35.50
1     activitynet-cd resplit     vslnet      False 66.70      38.30  20.03  10.29  28.18
1     activitynet-cd resplit     vslnet      True  66.70      40.04  21.44  11.21  29.13
1     activitynet-cd resplit     shuffle     False 70.94      42.08  24.57  13.21  30.45
1     activitynet    redis       viga        False 79.59      36.93  16.75  7.93   27.87
1     activitynet    redis       viga        True  79.59      40.97  22.41  10.55  29.66
1     activitynet    redis       vslnet      False 62.21      37.59  20.83  6.77   25.58
1     activitynet    redis       vslnet      True  62.21      41.85  25.59  14.00  31.02
1     activitynet    redis       shuffle     False 53.98      42.30  26.18  12.69  31.84
1     activitynet    redis       shuffle     True  53.98      52.35  36.30  20.72  37.09
3     hirest         traditional clip-span   False 88.55      -      75.65  -      -
3     hirest         traditional clip-span   True  88.55      -      77.72  -      -
3     hirest         redis       clip-span   False 57.22      -      44.56  -      -
3     hirest         redis       clip-span   True  57.22      -      47.41  -      -
3     qvhighlights   traditional moment-detr False 73.38      -      54.84  -      -
3     qvhighlights   traditional moment-detr True  73.38      -      58.02  -      -
3     qvhighlights   redis       moment-detr False 63.95      -      34.73  -      -
3     qvhighlights   redis       moment-detr True  63.95      -      37.26  -      -
"""
# Otani et al.'s notebooks give R1@0.5 in full and the other two thresholds to the nearest point.
_OTANI = """
dataset      baseline     split R1@0.3 R1@0.5 R1@0.7
charades-sta prior-only   test  35     23.58  9
charades-sta action-aware test  42     28.06  12
activitynet  prior-only   val_2 19     10.80  4
activitynet  action-aware val_2 35     24.30  13
"""
# Ren et al.'s Table I, in dR@1. BSSARD's row is their own reproduction.
_REN_METHODS = """
dataset        method   iid@0.3 ood@0.3 iid@0.5 ood@0.5 iid@0.7 ood@0.7
charades-cd    MDD      -       -       52.78   40.39   34.71   22.70
charades-cd    Multi-NA 64.21   52.21   53.82   39.86   34.47   21.38
charades-cd    DFM      64.50   56.49   57.97   41.65   35.37   23.34
charades-cd    CDS      -       -       49.84   41.50   33.89   24.19
charades-cd    BSSARD   63.09   55.78   53.01   43.12   36.34   25.60
charades-cd    plain    63.46   55.41   51.46   39.60   32.51   22.55
charades-cd    diversified 68.65   58.76   58.74   44.61   37.75   26.81
activitynet-cd MDD      -       -       43.63   20.80   31.44   11.66
activitynet-cd Multi-NA 49.91   32.32   41.67   20.78   28.82   11.03
activitynet-cd DFM      57.21   38.82   46.05   25.27   30.17   12.55
activitynet-cd CDS      -       -       39.21   20.81   25.87   11.09
activitynet-cd BSSARD   52.50   36.41   43.02   24.60   30.92   14.32
activitynet-cd plain    52.83   36.32   39.82   20.49   25.79   11.31
activitynet-cd diversified 58.01   39.52   46.91   25.89   31.54   14.44
"""
# Their Tables II to IV, in R@1 on test_ood. The tick marks of II and III are lost in our copy, so the rows
# are matched to variants by the prose; the two rows with one extra loss may be swapped.
_REN_VARIANTS = """
dataset,model,training,R1@0.3,R1@0.5,R1@0.7
charades-cd,span-transformer,plain,62.81,47.50,25.96
charades-cd,span-transformer,augmentation only,63.95,49.69,28.21
charades-cd,span-transformer,with domain loss,63.17,48.63,25.99
charades-cd,span-transformer,with divergence loss,63.74,48.96,26.41
charades-cd,span-transformer,diversified,65.60,51.26,29.68
charades-cd,span-transformer,shortened only,,48.42,26.14
charades-cd,span-transformer,lengthened only,,48.14,25.56
activitynet-cd,span-transformer,plain,,25.81,13.81
activitynet-cd,span-transformer,shortened only,,25.94,13.87
activitynet-cd,span-transformer,lengthened only,,25.89,13.78
activitynet-cd,span-transformer,diversified,,29.36,16.25
charades-cd,qave,plain,,38.22,
charades-cd,qave,diversified,,47.58,
charades-cd,2d-tan,plain,,35.88,
charades-cd,2d-tan,diversified,,39.91,
charades-cd,moment-detr,plain,,46.73,
charades-cd,moment-detr,diversified,,54.89,
activitynet-cd,qave,plain,,21.39,
activitynet-cd,qave,diversified,,25.74,
activitynet-cd,2d-tan,plain,,22.01,
activitynet-cd,2d-tan,diversified,,26.42,
activitynet-cd,moment-detr,plain,,24.37,
activitynet-cd,moment-detr,diversified,,30.15,
"""
_DISCOUNTED = ["dR1@0.3", "dR1@0.5", "dR1@0.7"]
_TEST_SPLITS = {
    "charades-sta": "test",
    "charades-cd": "test_ood",
    "activitynet": "val_2",
    "activitynet-cd": "test_ood",
    "hirest": "val",
    "qvhighlights": "val",
}


def _parse(text: str) -> pd.DataFrame:
    return pd.read_csv(StringIO(text), sep=r"\s+", na_values="-")


def kong() -> pd.DataFrame:
    """Kong et al.'s Tables 1 and 3: table, dataset, protocol, model, dea, bias_ratio, R1@..., mIoU, split."""
    rows = _parse(_KONG)
    # The paper names no split. VSLNet's code tests on val_1; elsewhere we assume the usual one.
    on_val_1 = (rows.dataset == "activitynet") & (rows.model == "vslnet")
    return rows.assign(split=rows.dataset.map(_TEST_SPLITS).mask(on_val_1, "val_1"))


def otani() -> pd.DataFrame:
    """Otani et al.'s (2020) blind baselines. `action-aware` fits one density to each common verb."""
    return _parse(_OTANI)


def kong_scores(titles: Mapping[str, str]) -> pd.DataFrame:
    """`kong()` by data set, protocol, model and training (`base run` or `DEA`).

    Here and below, `titles` is `Study.titles`. Other data sets' rows are left out.
    """
    rows = kong().drop(columns=["table", "split"]).rename(columns={"bias_ratio": "bias ratio"})
    rows["protocol"] = rows.protocol.map(
        {"traditional": "Traditional", "resplit": "Resplit", "redis": "ReDis"}
    )
    rows["training"] = rows.pop("dea").map({False: "base run", True: "DEA"})
    return _indexed(rows, titles, "protocol", "model", "training")


def ren_methods(titles: Mapping[str, str]) -> pd.DataFrame:
    """Ren et al.'s Table I by data set, method and split (`iid` or `ood`), in dR@1."""
    rows = _parse(_REN_METHODS).set_index(["dataset", "method"])
    splits = {split: rows.filter(like=split).set_axis(_DISCOUNTED, axis=1) for split in ("iid", "ood")}
    return _indexed(pd.concat(splits, names=["split"]).reset_index(), titles, "method", "split")


def ren_scores(titles: Mapping[str, str]) -> pd.DataFrame:
    """Ren et al.'s Tables II to IV by data set, model and training, in R@1."""
    return _indexed(pd.read_csv(StringIO(_REN_VARIANTS)), titles, "model", "training")


def _indexed(rows: pd.DataFrame, titles: Mapping[str, str], *factors: str) -> pd.DataFrame:
    # Rows are chosen by name, since a data set of the user's own could have a benchmark's title.
    rows = rows[rows.dataset.isin(titles)].replace({"dataset": dict(titles), "model": MODEL_TITLES})
    return rows.rename(columns={"dataset": "data set"}).set_index(["data set", *factors])
