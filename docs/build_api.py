"""Write docs/api.md from the docstrings of the public names (``make api``)."""

import inspect
import re
from annotationlib import Format
from itertools import groupby
from pathlib import Path

import foes_bayes as fb

SECTION_TITLES = {
    "data": "Data",
    "elementary": "Elementary families",
    "mrf": "Markov random fields",
    "ergm": "Networks",
    "boltzmann": "Boltzmann machines",
    "diagnostics": "Diagnostics",
    "bayes": "Models and priors",
    "storage": "Saved fits",
    "auditing": "Audits",
    "families": "The family interface",
    "algorithms": "Hooks for fast paths",
    "core": "Results, errors and workers",
}
# `Model` only declares these, so each family's own signature is listed too.
DECLARED_METHODS = (fb.Model.predict, fb.Model.score, fb.Model.family_parameters)


def format_signature(api_object):
    """Format a callable's parameters and defaults, without annotations."""
    if inspect.isclass(api_object) and (
        inspect.isabstract(api_object) or issubclass(api_object, BaseException)
    ):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(api_object, annotation_format=Format.STRING).parameters.values()
        if parameter.name != "self"
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))


def format_docstring(api_object):
    """Turn a NumPy-style docstring into Markdown."""
    summary, *sections = re.split(
        r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(api_object) or "", flags=re.MULTILINE
    )
    parts = [summary.strip()]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Parameters", "Attributes", "Returns", "Raises"):
            entries = re.findall(r"^(\S.*)\n?((?:    .*\n?)*)", body, flags=re.MULTILINE)
            body = "\n".join(
                f"- `{name}`" + (text and ": " + " ".join(text.split())) for name, text in entries
            )
        elif title == "Examples":
            body = f"```pycon\n{body.strip()}\n```"
        parts.append(f"**{title}**\n\n{body.strip()}")
    return "\n\n".join(parts).replace("``", "`").replace("``pycon", "```pycon").replace("\n``\n", "\n```\n")


def iterate_member_sections(cls):
    """Describe what a class adds to the public classes that it extends."""
    public_objects = [getattr(fb, name) for name in fb.__all__]
    documented_bases = [base for base in cls.__mro__[1:] if base in public_objects]
    for name, member in inspect.getmembers(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        is_inherited = any(
            hasattr(base, name) and getattr(base, name) not in DECLARED_METHODS for base in documented_bases
        )
        is_inherited |= cls is not fb.Model and member in DECLARED_METHODS
        if name.startswith("_") or is_inherited or not owner.__module__.startswith("foes_bayes"):
            continue
        if inspect.isfunction(member) or inspect.ismethod(member):
            yield f"#### `{cls.__name__}.{name}{format_signature(member)}`\n\n{format_docstring(member)}"
        elif isinstance(member, property) or hasattr(member, "func"):
            yield f"#### `{cls.__name__}.{name}`\n\n{format_docstring(member)}"


def build_reference():
    """Return the text of docs/api.md."""

    def get_section_index(name):
        return list(SECTION_TITLES).index(getattr(fb, name).__module__.split(".")[1])

    parts = ["# API reference", "Every name is an attribute of `foes_bayes`. `make api` builds this page."]
    for index, names in groupby(sorted(fb.__all__, key=get_section_index), key=get_section_index):
        parts.append(f"## {list(SECTION_TITLES.values())[index]}")
        for name in names:
            api_object = getattr(fb, name)
            if api_object.__name__ != name:
                parts.append(f"### {name}\n\nAnother name for `{api_object.__name__}`.")
                continue
            parts.append(
                f"### {name}\n\n`{name}{format_signature(api_object)}`\n\n{format_docstring(api_object)}"
            )
            if inspect.isclass(api_object):
                parts += iterate_member_sections(api_object)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build_reference(), encoding="utf-8")
