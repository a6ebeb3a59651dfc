"""Run the `sh` and `python` blocks of each page in order, starting from an empty directory."""

import ast
import re
import shutil
import subprocess

import pytest
from PIL import Image

from benchmarks import Result
from tests.docs.launcher import NETWORK_EXIT_STATUS
from tests.docs.pages import PAGES, REAL_DATASETS, SHELL_LANGUAGES, CodeBlock, find_code_blocks, iter_runnable_commands
from tests.loopback import run_server

TUTORIAL = "docs/tutorial.md"
PAPER = "docs/paper.md"
REPOSITORY_REFERENCE = re.compile(r"conceptbench submit|-m submissions|-m scripts\.|checkpoints/official")


def find_steps(page):
    """Return the code blocks of `page` that are run or saved as a file."""
    return [
        block for block in find_code_blocks(page) if block.file_name or block.language in (*SHELL_LANGUAGES, "python")
    ]


def run_page(page, runner):
    """Run the steps of `page`. Return the output of each command and Python block, keyed by its text."""
    if any(REPOSITORY_REFERENCE.search(block.text) for block in find_steps(page)):
        runner.use_repository_copy()
    outputs = {}
    for block in find_steps(page):
        if block.file_name:
            (runner.work_dir / block.file_name).write_text(block.text, encoding="utf-8")
            continue
        is_python = block.language == "python"
        if is_python and any(f'load_dataset("./{name}")' in block.text for name in REAL_DATASETS):
            continue
        for text in [block.text] if is_python else iter_runnable_commands(block):
            status, outputs[text] = runner.run_python(["python", "-c", text]) if is_python else runner.run_command(text)
            assert status == 0 and "Traceback" not in outputs[text], f"{block.location}\n{text}\n{outputs[text]}"
    return outputs


@pytest.mark.parametrize("page", [page for page in PAGES if find_steps(page) and page not in (TUTORIAL, PAPER)])
def test_page_commands_succeed_in_order(page, runner):
    run_page(page, runner)


def test_tutorial_training_loop_logs_and_plots_three_named_epochs(runner):
    outputs = run_page(TUTORIAL, runner)
    [loop] = [text for text in outputs if "for epoch in" in text]
    assert len(loop.splitlines()) <= 10
    logged = [ast.literal_eval(line) for line in outputs[loop].splitlines() if line.startswith("{")]
    saved = {result.adapter.name: result.flat() for result in map(Result.load, runner.work_dir.glob("epochs/*.json"))}
    assert len(saved) == 3 and logged == [saved[f"epoch {number}"] for number in (1, 2, 3)]
    assert all(0 <= metrics["scenes/accuracy"] <= 1 for metrics in logged)

    [plot] = [text for text in outputs if "--plot curve.png" in text]
    assert re.search("epoch 1.*epoch 2.*epoch 3", outputs[plot], re.DOTALL)
    assert Image.open(runner.work_dir / "curve.png").format == "PNG"
    assert runner.run_command(plot.replace(".png", ".svg"))[0] == 0
    labels = re.findall(r"<!-- (.*?) -->", (runner.work_dir / "curve.svg").read_text(encoding="utf-8"))
    assert {"epoch", "1", "2", "3"} <= set(labels)


def test_paper_page_gives_one_latex_table_a_statement_and_a_figure_of_failures(runner):
    [output] = [output for text, output in run_page(PAPER, runner).items() if "--format latex" in text]
    latex = re.search(r"\\providecommand.*\\smallskip", output, re.DOTALL)[0]  # the output includes the standard error
    assert latex.count(r"\begin{tabular}") == 1
    assert re.findall(r"^(\w+) & .*\\pm", latex, re.MULTILINE) == ["Baseline", "Ours"]
    assert "Ours is not significantly different from Baseline" in latex and "one-sided" in latex
    assert b"/Subtype /Image" in (runner.work_dir / "failures.pdf").read_bytes()

    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    (runner.work_dir / "table.tex").write_text(latex, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, cwd=runner.work_dir, capture_output=True, check=False)
    assert process.returncode == 0 and b"Overfull" not in process.stdout, process.stdout.decode(errors="replace")


@pytest.mark.parametrize(
    "request_code",
    ["httpx2.get(URL)", "urllib.request.urlopen(URL)", "socket.socket().connect(('127.0.0.1', int(URL[17:])))"],
)
def test_network_access_is_blocked_even_on_loopback(request_code, runner):
    with run_server(lambda request: b"") as server:
        program = f"import httpx2, socket, urllib.request\nURL = {server.url!r}\ntry: {request_code}\nexcept: pass"
        assert runner.run_python(["python", "-c", program])[0] == NETWORK_EXIT_STATUS
    assert server.requests == []


def test_failing_command_returns_its_exit_status_and_output(runner):
    status, output = runner.run_command("conceptbench run --adapter none-such")
    assert status == 1 and "none-such" in output


def test_program_outside_the_allowlist_is_not_run(runner):
    with pytest.raises(PermissionError):
        runner.run_command("mkdir created && true")
    assert not (runner.work_dir / "created").exists()


@pytest.mark.parametrize(
    "external_command",
    [
        "conceptbench run --adapter clip --suite core",
        "conceptbench build coco",
        "conceptbench build publish scenes --repo lab/scenes",
        "conceptbench run --adapter clip --benchmark lab/scenes@1.0.0",
        "conceptbench build table FILE --name mine",
        'make run ARGS="--benchmark vg-concept"',
    ],
)
def test_block_stops_at_the_first_external_dependency(external_command):
    lines = ["pip install .", "make run  # installs too", "conceptbench build publish scenes --repo a/b --dry-run"]
    block = CodeBlock("", "sh", "\n".join([*lines, external_command, "conceptbench compare results"]), None)
    first, second = iter_runnable_commands(block)
    assert first.startswith("conceptbench run --adapter ") and second == lines[2]
