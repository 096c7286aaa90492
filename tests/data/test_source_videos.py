import json

import numpy as np

from vmrlib.data.annotations import Annotations
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import read_annotations
from vmrlib.evaluation import evaluate


def test_an_edited_video_is_traced_to_its_source(tmp_path):
    entry = {"query": "a goal", "duration": 10, "relevant_windows": [[1, 2]]}
    lines = [entry | {"vid": "shift-0-000000-1a2b3c4d", "source_vid": "match"}, entry | {"vid": "plain"}]
    (tmp_path / "edited.jsonl").write_text("\n".join(map(json.dumps, lines)))
    rows = read_annotations(tmp_path / "edited.jsonl")
    assert rows.video.tolist() == ["shift-0-000000-1a2b3c4d", "plain"]
    assert Annotations.concat([rows.clean(), rows[:1]]).source.tolist() == ["match", "plain", "match"]


def test_the_edits_of_one_video_are_held_out_together():
    edits, sources = [f"edit{row}" for row in range(60)], [f"v{row % 20}" for row in range(60)]
    rows = Annotations.of(edits, [10] * 60, [[1, 2]] * 60, ["query"] * 60, source=sources)
    chosen, rest = rows.split_videos(10)
    assert len(chosen) == 12 and set(chosen.source).isdisjoint(rest.source)


def test_the_edits_of_one_video_are_resampled_together():
    sources, truth_s = [f"v{row % 20}" for row in range(200)], [[1, 2]] * 200
    answers = Predictions(np.array([[[1, 2]] if row % 2 else [[5, 6]] for row in range(200)], float))
    edited = Annotations.of(
        [f"edit{row}" for row in range(200)], [10] * 200, truth_s, ["q"] * 200, source=sources
    )
    plain = Annotations.of(sources, [10] * 200, truth_s, ["q"] * 200)
    assert evaluate(edited, answers).intervals == evaluate(plain, answers).intervals
