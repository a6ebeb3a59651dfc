"""No credential reaches a result's files."""

import pytest

from benchmarks import Description, evaluate
from benchmarks.provenance import build_run_arguments
from benchmarks.results.credentials import redact_credentials
from tests.toy_data import ColourEncoder, make_toy_split

SECRET = "s3cr3tV4lue"
SETTINGS = [
    {"base_url": f"https://user:{SECRET}@example.org/v1"},
    {"base_url": f"https://{SECRET}@example.org"},
    {"proxy": f"socks5://user:a/b@{SECRET}@example.org:1080"},
    {"base_url": f"https://example.org/v1?version=2&api_key={SECRET}"},
    {"url": f"https://example.org/a.csv?X-Amz-Signature={SECRET}"},
    {"auth": f"Bearer {SECRET}"},
    {"auth": ("user", SECRET)},
    {"apiKey": SECRET},
    {"extra": f"Bearer {SECRET}"},
    {"extra": f"Authorization: Basic {SECRET}"},
    {"extra": f"sk-proj-{SECRET * 2}"},
    {"database": f"host=db password={SECRET} port=1"},
    {"default_headers": {"X-Custom": SECRET}},
    {"client": {"options": [{"X-Api-Key": SECRET}]}},
    {"client": [("Authorization", SECRET)]},
    {"client": f'{{"http": {{"Authorization": "{SECRET}"}}}}'},
    {"client": f"{{'Authorization': 'Key {SECRET}'}}"},
    {"backbone": f"https://user:{SECRET}@example.org/model"},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_a_credential_is_in_neither_the_command_nor_the_files(settings, tmp_path):
    assert SECRET not in " ".join(build_run_arguments("served", settings, {}))
    adapter = ColourEncoder()
    adapter.describe = lambda: Description(config=settings)
    path = evaluate(adapter, make_toy_split(tmp_path)).save(tmp_path)
    assert SECRET not in path.name + path.read_text()


def test_a_benchmark_url_keeps_all_but_its_credentials():
    options = {"benchmark": f"https://user:{SECRET}@example.org:8443/a.csv?token={SECRET}&page=2"}
    assert build_run_arguments("a", {}, options)[-1] == "https://<hidden>@example.org:8443/a.csv?token=<hidden>&page=2"


@pytest.mark.parametrize(
    "value",
    [
        "hf:org/model@main",
        "http://localhost:8000/models/name@v2",
        "a ring bearer walks",
        "Basic shapes: {}",
        "caption=good,negative_caption=bad",
        {"max_tokens": 5, "author": "Ada", "size": (224, 224)},
    ],
)
def test_other_values_are_unchanged(value):
    assert redact_credentials(value) == value
