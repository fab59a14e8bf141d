import contextlib
import importlib
import io
import pkgutil
import re
import runpy
from pathlib import Path

import pytest

import napari_voxelwise
from napari_voxelwise import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
PACKAGE = "napari_voxelwise"


def text(name):
    return PAGES[name].read_text("utf-8")


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if examples(page)])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(PAGES[name]):
        exec(compile(example, name, "exec"), names)
    assert len(names) > 1


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    page = PAGES[name]
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    ("index", "folder"), [("README.md", "docs"), ("docs/validation/README.md", "docs/validation")]
)
def test_the_tables_of_contents_list_every_page(index, folder):
    linked = {PAGES[index].parent / each for each in re.findall(r"\]\((.*?)\)", text(index))}
    assert set((ROOT / folder).glob("*.md")) - linked - {PAGES[index]} == set()


def test_the_reference_shows_todays_settings():
    expected = runpy.run_path(ROOT / "scripts/reference.py")["page"]()
    assert text("docs/reference.md") == expected, "Run scripts/reference.py"


def public_names():
    """The reference's (module, name) pairs. A row without a module has that of the row above."""
    section = text("docs/reference.md").split("\n## Python\n")[1].split("\n## ")[0]
    pairs, module = set(), None
    for path, names in re.findall(r"^\| (?:`(\.\S*)` )?\| (`.*?) \|", section, re.MULTILINE):
        module = (PACKAGE + path).rstrip(".") if path else module
        pairs |= {(module, name) for name in re.findall(r"`(\w+)[^`]*`", names)}
    return pairs


def test_every_name_in_the_reference_imports():
    assert len(public_names()) > 70
    for module, name in public_names():
        exec(f"from {module} import {name}", {})


def test_the_reference_lists_every_exported_name_and_every_import_of_the_examples():
    listed = public_names()
    modules = {module for module, _ in listed}
    wanted = {
        (module, name)
        for module in (PACKAGE, f"{PACKAGE}.ivim", f"{PACKAGE}.mrsi")
        for name in importlib.import_module(module).__all__
    }
    for page in PAGES.values():
        for module, names in re.findall(
            rf"from ({PACKAGE}\S*) import (.*)", "".join(examples(page))
        ):
            wanted |= {(module, name) for name in names.split(", ")}
    assert {pair for pair in wanted - listed if ".".join(pair) not in modules} == set()


def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert cli.main([*command, "--help"]) == 0
    return printed.getvalue()


def test_the_manual_has_every_command_and_only_options_that_exist():
    study = importlib.import_module(f"{PACKAGE}.cli.study").app
    commands = [*cli.COMMANDS, *(f"study {name}" for name in study if not name.startswith("-"))]
    reference = text("docs/reference.md")
    assert [name for name in commands if not re.search(rf"`{name} ", reference)] == []

    option = r"(?<![\w-])--[a-z][\w-]*"
    known = set(re.findall(option, " ".join(help_of(*name.split()) for name in commands)))
    others = ["docs/architecture.md"]  # shows the options of uv
    shown = {
        each for name in PAGES if name not in others for each in re.findall(option, text(name))
    }
    assert shown - known - {"--help"} == set()


def test_the_stored_formats_are_listed_with_the_versions_in_the_code():
    rows = re.findall(r"\| (\d+) \| `(\S+VERSION)` \|", text("docs/conventions.md"))
    for version, name in rows:
        assert pkgutil.resolve_name(f"{PACKAGE}.{name}") == int(version), name
    source = Path(napari_voxelwise.__file__).parent
    defined = {
        ".".join([*path.relative_to(source).with_suffix("").parts, name])
        for path in source.rglob("*.py")
        for name in re.findall(r"^(\w*VERSION) = \d+\b", path.read_text("utf-8"), re.MULTILINE)
    }
    assert {name for _, name in rows} == defined


def test_the_changelog_and_the_citation_have_the_packages_version():
    version = napari_voxelwise.__version__
    assert re.findall(r"^## (\d\S*)", text("CHANGELOG.md"), re.MULTILINE)[0] == version
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
