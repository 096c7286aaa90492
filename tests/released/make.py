"""How the files beside this one were made. Run it in an empty folder, with the code of c17f230 installed.

They stand for what users have stored, so never make them again with later code.
"""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np

import vmrlib
from vmrlib.runs import digest
from vmrlib.runs.run import View
from vmrlib.study import Study

digest._BOOKKEEPING |= {"__classdictcell__"}  # new in Python 3.14

PROFILE = """extends = "real"
seeds = 1

[datasets.own]
train = "train.csv"
val = "val.csv"
test = "val.csv"
features = "rgb.h5"

[models]
vslnet = { width = 4, heads = 2, conv_blocks = 1, char_dim = 2, char_channels = 1, max_words = 8 }
viga = { width = 8, heads = 2, hidden = 4, query_layers = 1, video_layers = 1, cross_layers = 1 }
qave = { width = 4, lstm_layers = 1, blocks = 1 }
span-transformer = { width = 8, heads = 2, hidden = 4, fusion_layers = 1 }
2d-tan = { width = 4, map_side = 8, max_clips = 16, conv_layers = 2, kernel = 3 }
moment-detr = { width = 8, heads = 2, hidden = 4, encoder_layers = 1, decoder_layers = 2 }
clip-span = { joint_width = 4, width = 8, heads = 2, hidden = 4, layers = 1 }
"""
MODELS = {  # each one's method, and its inputs
    "vslnet": ("dea", {"features": ["rgb.h5"]}, {"glove": "glove.txt"}),
    "viga": ("shuffle", {"features": ["rgb.h5"]}, {"glove": "glove.txt"}),
    "qave": ("diversified", {"features": ["rgb.h5"]}, {"centre": False}),
    "span-transformer": ("recipe", {"features": ["rgb.h5"]}, {"glove": "glove.txt"}),
    "2d-tan": ("dea", {"features": ["rgb.h5", "flow.h5"]}, {}),
    "moment-detr": ("plain", {"features": ["rgb.h5", "flow.h5"], "query_features": ["text.h5"]}, {}),
    "clip-span": ("plain", {"features": ["rgb.h5"], "speech": ["speech.h5"]}, {"glove": "glove.txt"}),
}
SENTENCES = ("person sits", "a person runs away", "person eats a pear")


def write_inputs():
    rng, lines = np.random.default_rng(0), []
    arrays = {name: {} for name in ("rgb", "flow", "speech", "text")}
    for at in range(12):
        seconds, start = 12 + 2 * at, int(rng.integers(1, 7 + at))
        for name, shape in {"rgb": (seconds, 4), "flow": (seconds // 2, 3), "speech": (seconds, 2)}.items():
            arrays[name][f"v{at}"] = rng.normal(size=shape)
        arrays["rgb"][f"v{at}"][start : start + 4, at % 3] += 3
        arrays["text"][f"q{at}"] = rng.normal(size=(2 + at % 3, 5))
        lines.append(f"q{at},v{at},{seconds},{start},{start + 4},{SENTENCES[at % 3]}\n")
    for name, rows in {"train": [row for at, row in enumerate(lines) if at % 4], "val": lines[::4]}.items():
        Path(f"{name}.csv").write_text("qid,video,duration,start,end,query\n" + "".join(rows))
    for name, named in arrays.items():
        with h5py.File(f"{name}.h5", "w") as file:
            file.update({key: rows.astype(np.float16) for key, rows in named.items()})
    vectors = {word: rng.normal(size=3).round(2) for word in ("a", "person", "sits", "runs", "eats", "away")}
    Path("glove.txt").write_text("".join(f"{word} {x} {y} {z}\n" for word, (x, y, z) in vectors.items()))
    Path("sizes.toml").write_text(PROFILE)


if __name__ == "__main__":
    write_inputs()
    common = {"profile": "sizes.toml", "epochs": 6, "device": "cpu"}
    for model, (method, inputs, options) in MODELS.items():
        vmrlib.train(
            "train.csv", "val.csv", model=model, out=model, method=method, **inputs, **options, **common
        )
        vmrlib.predict(model, "val.csv", out=f"{model}.jsonl", device="cpu", **inputs)
    Path("inputs.json").write_text(json.dumps({name: given[1] for name, given in MODELS.items()}) + "\n")

    vmrlib.generate("shift", "val.csv", ["rgb.h5", "flow.h5"], "generated", speech="speech.h5")
    vmrlib.predict("2d-tan", "generated/annotations.jsonl", "generated/features.h5", "generated.jsonl")

    study = Study("sizes.toml", store="store", jobs=1, device="cpu")
    (result,) = study.train({"run": study.runs("clip-span", "own")})["run"]
    result.answers(View("test", top=10))
    shutil.copytree(result.folder.path, "run", ignore=shutil.ignore_patterns("lock"))
    shutil.rmtree("store")
