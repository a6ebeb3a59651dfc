"""Every command, option, link and path in the docs exists, including in commands that cannot run offline."""

import re
import shlex
from difflib import get_close_matches
from functools import cache
from importlib import import_module, util
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
import typer

from benchmarks import registry
from conceptbench.__main__ import COMMANDS
from datasets_build.builders import RESERVED_NAMES
from datasets_build.utils.packages import PACKAGES
from tests.docs.pages import (
    PAGES,
    ROOT,
    SHELL_LANGUAGES,
    expand_make,
    find_code_blocks,
    find_inline_code,
    find_spans,
    parse_page,
)

ALL_PAGES = [*PAGES, "CHANGELOG.md"]
PROJECT_COMMAND = re.compile(
    rf"conceptbench |python -m ({'|'.join(PACKAGES)}|conceptbench|scripts|tests)\b|torchrun |make "
)
ROOT_DIRECTORIES = (*PACKAGES, "conceptbench", "scripts", "tests", "docs", "checkpoints/official", ".ci", ".github")
USER_PATH = re.compile(r"/my-|^benchmarks/__init__|[<*]|NAME|TABLE")
THIRD_PARTY_OPTIONS = {"--help", "--version", "--model", "--pretrained", "--torch-backend"}


def load_command(module):
    """Return the typer command of `module`, or `None` for a script, which is not imported."""
    spec = util.find_spec(module)
    assert spec, f"there is no module {module}"
    if module.startswith("scripts."):
        return None
    if spec.submodule_search_locations and not hasattr(import_module(module), "app"):
        module += ".__main__"
    return typer.main.get_command(import_module(module).app)


def check_command(line, is_complete=True):
    """Check `line` with its command's parser. Unless it `is_complete`, check only the option names."""
    match shlex.split(expand_make(line)):
        case ["conceptbench", name, *words] if not name.startswith("-"):
            assert name in COMMANDS, f"there is no command {name}"
            module = COMMANDS[name][0]
        case ["python", "-m", module, *words]:
            pass
        case ["torchrun", *words] if "-m" in words:
            module, *words = words[words.index("-m") + 1 :]
        case _:
            return
    option_names = {word.partition("=")[0] for word in words if word.startswith("--")} - {"--help"}
    if (command := load_command(module)) is None:
        assert option_names <= get_script_options(Path(util.find_spec(module).origin))
        return
    if hasattr(command, "commands") and words and not re.fullmatch(r"[A-Z]+|--help", words[0]):
        assert words[0] in command.commands, f"there is no command {words[0]}"
        command, words = command.commands[words[0]], words[1:]
    unknown_options = option_names - get_options(command)
    assert not unknown_options, f"there is no option {unknown_options}"
    if is_complete and "--help" not in words:
        try:
            check_option_values(command.make_context(module, words).params)
        except typer.BadParameter as error:
            if "does not exist" not in str(error):  # a file that the user would supply
                raise


def check_option_values(values):
    """Assert that the adapters and settings in `values` exist, and that no benchmark misspells a built-in one."""

    def get_list(name):
        value = values.get(name) or []
        return [value] if isinstance(value, str) else value

    for name in set(get_list("benchmark")) - set(RESERVED_NAMES):
        assert not get_close_matches(name, RESERVED_NAMES, cutoff=0.85), f"{name} is not a benchmark"
    if get_list("adapter") and not any(":" in adapter for adapter in get_list("adapter")):
        known_settings = {name for adapter in get_list("adapter") for name in registry.get_adapter_parameters(adapter)}
        assert {setting.partition("=")[0] for setting in get_list("setting")} <= known_settings


def get_options(command):
    """Return the option names of `command` and its subcommands."""
    names = {option for parameter in command.params for option in (*parameter.opts, *parameter.secondary_opts)}
    return names.union(*map(get_options, getattr(command, "commands", {}).values()))


def get_script_options(path):
    """Return every word of the script at `path` as an option name: a superset of its options."""
    return {f"--{word.replace('_', '-')}" for word in re.findall(r"\w[\w-]*", path.read_text(encoding="utf-8"))}


@cache
def get_all_options():
    """Return the option names of every command and script."""
    modules = [module for module, _ in COMMANDS.values()] + ["leaderboard.reproduce", "baselines.localized"]
    scripts = (re.findall(r'"(--[\w-]+)"', path.read_text(encoding="utf-8")) for path in ROOT.glob("scripts/**/*.py"))
    return THIRD_PARTY_OPTIONS.union(*(get_options(load_command(module)) for module in modules), *scripts)


@pytest.mark.parametrize("page", ALL_PAGES)
def test_every_command_parses(page):
    block_commands = [
        line
        for block in find_code_blocks(page)
        if block.language in (*SHELL_LANGUAGES, "text", "")
        for line in block.commands
    ]
    errors = []
    for line in filter(PROJECT_COMMAND.match, [*block_commands, *find_inline_code(page)]):
        try:
            check_command(line, line in block_commands)
        except Exception as error:
            errors.append(f"{line}: {error}")
    assert not errors, "\n".join(errors)


@pytest.mark.parametrize(
    ("line", "invalid_value"),
    [
        ("conceptbench run --adapter clip --suit core", "--suit"),
        ("conceptbench run --adapter clip --suite all", "'all'"),
        ("conceptbench run --adapter clop --suite core", "clop"),
        ("conceptbench run --adapter clip --set colour=red --suite core", "colour"),
        ("conceptbench run --adapter clip --benchmark vg-concepts", "not a benchmark"),
        ("conceptbench build cocoa", "cocoa"),
        ("conceptbench build publish scenes", "repo"),
        ("torchrun --nproc-per-node 2 -m benchmarks.walk", "benchmarks.walk"),
    ],
)
def test_invalid_command_is_detected(line, invalid_value):
    with pytest.raises(Exception, match=invalid_value):
        check_command(line)


@pytest.mark.parametrize("page", ALL_PAGES)
def test_every_option_named_in_prose_exists(page):
    named = {
        option for text in find_inline_code(page) if text.startswith("--") for option in re.findall(r"--\w[\w-]*", text)
    }
    assert named - get_all_options() == set()


def find_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = [token.children for previous, token in pairwise(parse_page(page)) if previous.type == "heading_open"]
    texts = ("".join(span.content for span in heading) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}


def find_links(page):
    """Yield the target path and the anchor of each relative link of `page`."""
    for span in find_spans(page, "link_open", "image"):
        url = urlsplit(unquote(span.attrs.get("href") or span.attrs["src"]))
        if not url.scheme:
            yield ((ROOT / page).parent / url.path).resolve() if url.path else ROOT / page, url.fragment


@pytest.mark.parametrize("page", ALL_PAGES)
def test_every_link_and_anchor_exists(page):
    broken = [
        link for link in find_links(page) if not link[0].exists() or (link[1] and link[1] not in find_anchors(link[0]))
    ]
    assert broken == []


def test_every_page_is_linked_from_the_readme():
    assert {ROOT / page for page in PAGES[1:]} - {target for target, _ in find_links("README.md")} == set()


@pytest.mark.parametrize("page", PAGES)
def test_every_path_exists(page):
    words = {word for text in find_inline_code(page) for word in re.split(r"[\s(]", text) if not USER_PATH.search(word)}
    paths = [word for word in words if word.startswith(tuple(f"{directory}/" for directory in ROOT_DIRECTORIES))]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_every_page_named_in_the_source_exists():
    sources = [path for package in PACKAGES for path in (ROOT / package).rglob("*") if path.suffix in (".py", ".html")]
    source_text = "".join(path.read_text(encoding="utf-8") for path in sources)
    named_pages = {f"docs/{name}" for name in re.findall(r'(?:docs/|doc_link\(")([\w-]+\.md)', source_text)}
    assert named_pages
    assert named_pages - set(PAGES) == set()
