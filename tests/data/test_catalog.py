import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from vmrlib import VmrlibError, evaluate, read_predictions
from vmrlib.data import catalog, sources
from vmrlib.data.predictions import Predictions
from vmrlib.data.readers import dirt

BODY = json.dumps({"Make tea": {"a.mp4": {"clip": True, "v_duration": 30, "bounds": [2, 9]}}}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback stand-in for every source, holding a one-query HiREST."""
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.status, http.body, http.requests = 200, BODY, 0
        monkeypatch.setattr(sources, "url_of", lambda _, name: f"http://127.0.0.1:{http.server_port}/{name}")
        pins = dict.fromkeys(sources.SHA256["hirest"], hashlib.sha256(BODY).hexdigest())
        monkeypatch.setitem(sources.SHA256, "hirest", pins)
        monkeypatch.setenv("VMRLIB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("VMRLIB_DATA", raising=False)
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


def test_files_are_downloaded_once_and_again_if_damaged(server, capsys):
    assert catalog.load_dataset("hirest").test.windows_s.tolist() == [[[2, 9]]]
    path = sources.fetch("hirest", "all_data_val.json")
    assert server.requests == 2
    path.write_text("damaged")
    assert sources.fetch("hirest", "all_data_val.json").read_bytes() == BODY
    assert (server.requests, capsys.readouterr().out) == (3, "")


@pytest.mark.parametrize(
    "status, body, cause",
    [
        (200, BODY.upper(), "SHA-256"),
        (404, BODY, "HTTP 404"),
        (200, BODY[:20], "ChunkedEncodingError|SHA-256"),
    ],
    ids=["altered", "absent", "truncated"],
)
def test_a_failed_download_says_what_to_do_and_leaves_no_file(server, tmp_path, status, body, cause):
    server.status, server.body = status, body
    with pytest.raises(VmrlibError, match=f"^could not download .*({cause}).*VMRLIB_DATA=DIR$"):
        catalog.load_dataset("hirest")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_vmrlib_data_is_only_read_and_never_falls_back(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("VMRLIB_DATA", str(tmp_path))
    (tmp_path / "hirest").mkdir()
    (tmp_path / "hirest/all_data_train.json").write_bytes(BODY)
    with pytest.raises(VmrlibError, match="all_data_val.json is missing: save http"):
        catalog.load_dataset("hirest")
    assert not caplog.text
    (tmp_path / "hirest/all_data_val.json").write_bytes(BODY.replace(b"9", b"8"))
    assert catalog.load_dataset("hirest").test.windows_s.tolist() == [[[2, 8]]]
    assert "all_data_val.json differs" in caplog.text
    assert server.requests == 0 and not (tmp_path / "cache").exists()


def test_unknown_names_list_the_known_ones():
    with pytest.raises(VmrlibError, match="choose from charades-sta, "):
        catalog.load_dataset("charades")
    with pytest.raises(VmrlibError, match="charades-cd, charades-sta, qvhighlights"):
        catalog.released_predictions("hirest")


def test_every_file_is_pinned_to_a_commit_and_a_checksum():
    needed = {name: [*b.files.values(), *b.durations] for name, b in catalog.DATASETS.items()}
    for folder, names in (needed | {"predictions": [release.file for release in catalog.RELEASES]}).items():
        assert set(names) == set(sources.SHA256[folder])
        assert all(re.match("https://.*/[0-9a-f]{40}/", sources.url_of(folder, name)) for name in names)


def test_the_checksums_are_those_of_the_real_files(real_data):
    for folder, pins in sources.SHA256.items():
        assert {n: hashlib.sha256((real_data / folder / n).read_bytes()).hexdigest() for n in pins} == pins


KINDS = "end_past_duration reversed zero_length start_past_duration repeated_query"
# Queries, then a count for each of KINDS.
SPLITS = {
    "charades-sta": {"train": (12408, 1805, 4, 0, 3, 0), "test": (3720, 562, 0, 0, 0, 0)},
    "charades-cd": {
        "train": (11071, 1652, 0, 0, 0, 0),
        "val": (859, 135, 0, 0, 0, 0),
        "test_iid": (823, 151, 0, 0, 0, 0),
        "test_ood": (3375, 348, 0, 0, 3, 0),
    },
    "activitynet": {
        "train": (37421, 261, 2, 2, 0, 5),
        "val_1": (17505, 134, 0, 0, 0, 3),
        "val_2": (17031, 111, 0, 0, 0, 0),
    },
    "activitynet-cd": {
        "train": (51415, 407, 0, 0, 0, 10),
        "val": (3521, 17, 0, 0, 0, 1),
        "test_iid": (3443, 27, 0, 0, 0, 2),
        "test_ood": (13578, 55, 2, 2, 0, 4),
    },
    "qvhighlights": {
        "train": (7218, 0, 0, 0, 0, 0),
        "val": (1550, 0, 0, 0, 0, 0),
        "test": (1542, 0, 0, 0, 0, 0),
    },
    "hirest": {"train": (865, 0, 0, 1, 0, 0), "val": (193, 0, 0, 0, 0, 0)},
    "tacos": {
        "train": (9790, 0, 0, 0, 0, 1710),
        "val": (4436, 0, 0, 0, 0, 796),
        "test": (4001, 0, 0, 0, 0, 839),
    },
}


@pytest.mark.parametrize("name", catalog.DATASETS)
def test_the_real_splits_have_the_known_sizes_and_dirt(real_data, name):
    splits = catalog.load_dataset(name).splits
    found = {key: (len(set(rows.qid)), *map(dirt(rows).get, KINDS.split())) for key, rows in splits.items()}
    assert found == SPLITS[name]


# R1@0.5 and mIoU against unclipped and then clipped truth, each worked out apart from this package.
RELEASED_SCORES = {
    "qvhighlights_val_qd_detr.jsonl": (62.90, 57.59, 62.90, 57.59),
    "qvhighlights_val_cg_detr.jsonl": (67.35, 61.69, 67.35, 61.69),
    "qvhighlights_val_tr_detr.jsonl": (67.10, 61.35, 67.10, 61.35),
    "qvhighlights_val_taskweave.jsonl": (64.26, 60.21, 64.26, 60.21),
    "qvhighlights_val_univtg.jsonl": (68.39, 62.19, 68.39, 62.19),
    "qvhighlights_val_vtg_gpt.jsonl": (59.03, 54.55, 59.03, 54.55),
    "charades_test_numpro_ft.json": (42.02, 41.40, 42.18, 41.57),
    "activitynet_val_2_numpro_ft.json": (37.51, 38.82, 37.51, 38.82),
    "charades_test_timechat.json": (29.62, 30.89, 29.70, 31.01),
    "charades_test_timechat_paper.json": (32.58, 32.96, 32.66, 33.12),
}
# Those figures lose a few exact ties to rounding, such as [10, 15] in [6.1, 16.1], which is 5 s of 10.
LOST_TIES = {"charades_test_numpro_ft.json": 2, "charades_test_timechat.json": 3}


@pytest.mark.parametrize("file", RELEASED_SCORES)
def test_each_release_gets_its_known_scores(real_data, file):
    (release,) = (release for release in catalog.RELEASES if release.file == file)
    truth = catalog.load_split(release.dataset, release.split)
    answers = read_predictions(release.path, truth, unit=release.unit, fps=release.fps)
    results = [evaluate(truth, answers, clip_truth=clip) for clip in (False, True)]
    found = [result[name] for result in results for name in ("R1@0.5", "mIoU")]
    ties = 100 * LOST_TIES.get(file, 0) / len(truth)
    assert found == pytest.approx(np.add(RELEASED_SCORES[file], [ties, 0, ties, 0]), abs=0.01)


def test_numpros_frames_are_refused_with_the_flags_that_fit(real_data):
    with pytest.raises(VmrlibError, match="--unit frames --fps 0.5 fits best"):
        evaluate(dataset="charades-sta", predictions=real_data / "predictions/charades_test_numpro_ft.json")


@pytest.mark.parametrize("name, queries, recall", [("charades-sta", 1000, 42.7), ("activitynet", 1288, 35.1)])
def test_reannotations_are_joined_to_the_test_rows(real_data, name, queries, recall):
    spans_s, test = catalog.reannotations(name), catalog.load_split(name)
    labelled = ~np.isnan(spans_s[:, 0, 0])
    assert (spans_s.shape, labelled.sum()) == ((len(test), 5, 2), queries)
    people = [
        evaluate(test[labelled], Predictions(spans_s[labelled, person]), clip_truth=False)
        for person in range(5)
    ]
    assert np.mean([result["R1@0.5"] for result in people]) == pytest.approx(recall, abs=0.1)
