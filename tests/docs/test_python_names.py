"""Every Python name in the docs can be imported, and the API reference matches the code."""

import ast
import inspect
import re
from importlib import import_module
from pkgutil import resolve_name

import pytest

import conceptbench
from datasets_build.utils.packages import PACKAGES
from tests.docs.pages import PAGES, ROOT, find_code_blocks, find_inline_code

API_PAGE = "docs/api.md"
ROOT_PACKAGES = (*PACKAGES, "conceptbench")
DOTTED_NAME = re.compile(rf"(?<![\w./-])(?:{'|'.join(ROOT_PACKAGES)})(?:\.\w+)+")
SIGNATURE = re.compile(rf"{DOTTED_NAME.pattern}\(.*\)")
ENTRY_POINT_GROUP = "conceptbench.adapters"


def find_imported_names(source):
    """Yield the dotted name of everything that the Python code `source` imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def find_documented_names(page):
    """Return the dotted names of this project that `page` imports or mentions."""
    code_spans = find_inline_code(page)
    sources = [block.text for block in find_code_blocks(page) if block.language == "python"]
    sources += [text for text in code_spans if re.match(r"from \S+ import ", text)]
    names = {name for source in sources for name in find_imported_names(source)}
    names |= {name for text in code_spans for name in DOTTED_NAME.findall(text)}
    return {name for name in names if name.partition(".")[0] in ROOT_PACKAGES} - {ENTRY_POINT_GROUP}


def check_signature(signature):
    """Assert that a documented `signature` has the required parameters of its function, with the same defaults."""
    call = ast.parse(signature, mode="eval").body
    actual = inspect.signature(resolve_name(ast.unparse(call.func)))
    parameters = [parameter for parameter in actual.parameters.values() if parameter.name != "self"]
    defaults = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    names = [*(argument.id for argument in call.args), *defaults]
    actual.replace(parameters=parameters).bind(**dict.fromkeys(names))
    assert defaults == {name: actual.parameters[name].default for name in defaults}


@pytest.mark.parametrize("name", sorted({name for page in PAGES for name in find_documented_names(page)}))
def test_documented_name_can_be_imported(name):
    assert resolve_name(name) is not None


def test_names_are_extracted_from_code_blocks_and_inline_code():
    assert "baselines.from_open_clip" in find_documented_names("docs/tutorial.md")
    assert "benchmarks.ConceptBenchError" in find_documented_names(API_PAGE)


@pytest.mark.parametrize("package", ["conceptbench", "benchmarks"])
def test_api_reference_lists_every_exported_name(package):
    exported_names = {f"{package}.{name}" for name in import_module(package).__all__}
    assert exported_names - find_documented_names(API_PAGE) == set()


@pytest.mark.parametrize("signature", list(filter(SIGNATURE.fullmatch, find_inline_code(API_PAGE))))
def test_documented_signature_matches_the_code(signature):
    check_signature(signature)


@pytest.mark.parametrize(
    ("signature", "error_type"),
    [
        ("benchmarks.Result.save(output_directory)", TypeError),
        ("benchmarks.Result.save()", TypeError),
        ("benchmarks.Result.to_pandas(with_images=True)", AssertionError),
    ],
)
def test_incorrect_signature_is_detected(signature, error_type):
    with pytest.raises(error_type):
        check_signature(signature)


def test_api_reference_lists_every_keyword_of_evaluate_with_its_default():
    table = re.search(r"\| Keyword \|.*?\n\n", (ROOT / API_PAGE).read_text(encoding="utf-8"), re.DOTALL)[0]
    documented = {}
    for row in table.strip().splitlines()[2:]:
        names, defaults = (re.findall(r"`(.*?)`", cell) for cell in row.split("|")[1:3])
        if len(defaults) == 1:
            defaults *= len(names)
        documented |= dict(zip(names, map(ast.literal_eval, defaults), strict=True))
    parameters = inspect.signature(conceptbench.evaluate).parameters.values()
    expected = {parameter.name: parameter.default for parameter in parameters if parameter.default != parameter.empty}
    assert documented == expected
