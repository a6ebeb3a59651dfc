"""One small site of synthetic results, with every kind of entry and of task, and the browsers that open it."""

from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.adapter import Training
from datasets_build.builders.vg_concept_clean import LabelPair, labels
from datasets_build.schema import Caption
from datasets_build.schema.manifest import TaskType
from leaderboard.site import render_site
from tests.leaderboard.browser import BROWSERS
from tests.leaderboard.factories import (
    FORMULA,
    MARKUP,
    SCRIPT_LINK,
    build_split,
    get_row_columns,
    make_queries,
    make_result,
    make_scores,
    write_entry,
)

REPOSITORY = "https://example.org/someone/conceptbench"
ROWS = 120
WRONG_ROWS = {  # of the synthetic vg-concept, by entry
    "best": set(range(12)),
    "close": set(range(6, 20)),
    "border": set(range(12)) | {30, 40, 50, 60, 70, 80},  # behind the best when tested alone, and level after Holm
    "variant": {0},
    "leaky": set(),
    "forged": set(),
    "weak": set(range(0, ROWS, 2)) | {1, 3},
    "mine": set(range(40, 80)),
    "blind": {row for row in range(ROWS) if row % 3 != 1},  # right on every verb row
}
SENTENCES = {1: "A man is riding a horse.", 2: "A woman is carrying a bag.", 3: "A car is parked."}
SENTENCES |= dict.fromkeys([118, 119], "Both rows have this sentence.")  # and the same images
TRAINING = Training(checkpoint="c", recipe="r", seed=0, dataset="scenes-ambiguous", version="1", fingerprint="t")
TUNED = {"training": TRAINING, "trained_on": ("laion", "scenes-ambiguous/train")}
MODELS = {
    "best": ("clip", {"model": {"backbone": "ViT-L-14"}, "cost": 100}),
    "close": ("clip", {"model": {"backbone": "ViT-B-32"}, "cost": 9}),
    "border": ("relationclip", {"model": {"backbone": "ViT-B-32"}, "cost": 50}),
    "variant": ("relationclip", {"model": {"backbone": "ViT-B-32"}, "settings": {"entities": "subject"}}),
    "leaky": ("leaky", {"model": {"trained_on": ("vg-concept",)}}),
    "weak": ("weak", {"model": {"backbone": MARKUP}, "settings": {MARKUP: MARKUP}, "cost": 20}),
    "tuned": ("clip-gcn", {"model": TUNED, "settings": {"checkpoint": "checkpoints/gone"}}),
}


def _make_concept_row(row, index):
    extra = {"pos_image_id": 2 * index, "neg_image_id": 2 * index + 1, "neg_subject": "dog", "neg_verb": "sit"}
    captions = (Caption(SENTENCES[index]),) if index in SENTENCES else row.captions
    return replace(row, id=str(1000 + index), captions=captions, extra=extra)


def _make_role_row(row, index):
    """Return `row` as a bla-roles row. An odd `index` gets three captions, of which two are true."""
    voice, extra = ("active", "passive")[index % 2], (Caption(f"also {index}"),) * (index % 2)
    image_id = 963 if index < 2 else index // 2
    return replace(row, id=f"{image_id}-{voice}", type=voice, captions=extra + row.captions, true_count=1 + len(extra))


def _make_results(directory):
    """Return each model's results, and the labels of the synthetic vg-concept, whose row 1 has an unclear image."""
    results = {name: [] for name in [*WRONG_ROWS, "tuned", "few", "constant"]}

    def add_result(name, rows, scores, benchmark, **extra):
        adapter, options = MODELS.get(name, (name, {}))
        extra = {"name": benchmark, "synthetic": False} | extra
        results[name].append(make_result(adapter, rows, np.asarray(scores, np.float32), **options, **extra))

    concept = build_split(directory, ROWS, name="vg-concept", change=_make_concept_row)
    concept_columns = get_row_columns(concept)
    for name, wrong_rows in WRONG_ROWS.items():
        scores = make_scores(row not in wrong_rows for row in range(ROWS))
        queries = {"text_to_image": make_queries(concept_columns[0], [int(row in wrong_rows) for row in range(ROWS)])}
        add_result(name, concept_columns, scores, "vg-concept", fingerprint=concept.fingerprint, queries=queries)
    add_result(
        "few",
        [column[:7] for column in concept_columns],
        make_scores([True] * 7),
        "vg-concept",
        fingerprint="g",
    )
    label_pairs = {
        (2 * index + offset, labels.hash_sentence(row.captions[0].text)): LabelPair(label, label)
        for index, row in enumerate(concept.rows)
        for offset, label in enumerate(["true", "false"])
    }
    label_pairs[3, labels.hash_sentence(SENTENCES[1])] = LabelPair("true", "unclear")

    roles = build_split(directory, 16, TaskType.CHOOSE_CAPTION, name="bla-roles", change=_make_role_row)
    for name in ("best", "close"):  # right on every active row, and on no passive one
        true_count = [row.true_count for row in roles.rows]
        add_result(
            name,
            get_row_columns(roles),
            [[2, 1, np.nan], [3, 1, 2]] * 8,
            "bla-roles",
            shape=TaskType.CHOOSE_CAPTION,
            true_count=true_count,
        )

    coco = get_row_columns(build_split(directory, 8, TaskType.RETRIEVE, name="coco-240"))
    images = list(dict.fromkeys(hashes[0] for hashes in coco[2]))
    queries = {
        "text_to_image": make_queries(coco[0][::-1], [0, 0, 0, 0, 0, 0, 2, 0]),
        "image_to_text": make_queries(images, [0, 4, 0, 0]),
    }
    for name in ("best", "close"):
        add_result(name, coco, np.zeros((8, 0)), "coco-240", shape=TaskType.RETRIEVE, subset=True, queries=queries)

    scenes = get_row_columns(build_split(directory, 20, TaskType.MATCH, name="scenes-ambiguous"))
    for name, scores in {
        "best": [2, 1, 2, 1],
        "close": [2, 1, 2, 1],
        "tuned": [2, 1, 1, 2],
        "constant": [1] * 4,
    }.items():
        add_result(name, scenes, [scores] * 20, "scenes-ambiguous", shape=TaskType.MATCH, synthetic=True)
    return results, label_pairs


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (results, label_pairs), root, output_directory = (
        _make_results(directory),
        directory / "entries",
        directory / "served/conceptbench",
    )
    texts = dict.fromkeys(["description", "training_data", "train_command"], MARKUP)
    fields = {
        "best": {"adapter": "clip", "url": "https://example.org/?a=1&b=2"},
        "close": {"adapter": "clip", "training_data": "a web crawl"},
        "border": {"adapter": "relationclip"},
        "variant": {"adapter": "relationclip"},
        "forged": {"verified": False},
        "few": {"verified": False},
        "weak": {"title": FORMULA + MARKUP, "url": SCRIPT_LINK, "authors": [MARKUP], **texts},
        "blind": {"control": True},
        "constant": {"control": True},
        "tuned": {"adapter": "clip-gcn", "train_command": "conceptbench train clip-gcn"},
    }
    for name in results.keys() - {"mine"}:
        write_entry(root, name, results[name], **fields.get(name, {}))
    results["mine"][0].save(directory / "mine")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(labels, "load_labels", lambda: label_pairs)
        boards = render_site(output_directory, [directory / "mine"], directory / "data", root, REPOSITORY)
    return SimpleNamespace(
        out=output_directory,
        data=directory / "data",
        entries=root,
        boards=boards,
        board=boards[0],
        board_directory=output_directory / "benchmarks" / boards[0].slug,
        results={name: model_results[0] for name, model_results in results.items()},
        wrong_rows=WRONG_ROWS,
        repository=REPOSITORY,
    )


@pytest.fixture(scope="session")
def server(site):
    """Serve the site from a sub-path, as GitHub Pages does. `blocked_files` fail once `release` is set."""
    state = SimpleNamespace(blocked_files=set(), release=Event())

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.partition("?")[0].rpartition("/")[2] not in state.blocked_files:
                return super().do_GET()
            state.release.wait(60)
            return self.send_error(503)

        def end_headers(self):
            self.send_header("Cache-Control", "no-store")
            super().end_headers()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64  # a connection that finds the queue full waits a second

    with Server(("127.0.0.1", 0), partial(Handler, directory=site.out.parent)) as http_server:
        Thread(target=http_server.serve_forever, daemon=True).start()
        state.root = f"http://127.0.0.1:{http_server.server_port}/{site.out.name}"
        yield state
        http_server.shutdown()


@pytest.fixture(scope="session", params=BROWSERS)
def browser(request):
    program, start = BROWSERS[request.param]
    if not program:
        pytest.skip(f"there is no {request.param} on PATH")
    with start() as page:
        yield page


@pytest.fixture(params=["served", "file"])
def page(request, browser, site, server):
    """The browser at the site's root. In Chromium, a script's error or an outside request fails the test."""
    browser.root = server.root if request.param == "served" else site.out.as_uri()
    browser.resize(1280, 800)
    browser.errors.clear()
    yield browser
    assert browser.errors == []
