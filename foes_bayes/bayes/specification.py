"""Build a model from a TOML specification."""

import inspect
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from ..core.errors import InputError, create_unknown_name_error
from ..core.files import FilePath
from ..data.networks import read_network
from ..data.tables import read_table
from ..data.ties import find_column
from .model import Model
from .model_registry import get_model_class
from .priors.base import Prior
from .priors.settings import prior_from_settings

SECTION_NAMES = ("data", "model", "prior", "fit")
FIT_KEYS = ("draws", "tune", "chains", "cores", "random_seed", "options")


def _load_digits() -> pd.DataFrame:
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise InputError("The digits ship with scikit-learn, which is not installed.") from None
    return (load_digits(as_frame=True).data >= 8).astype(int)


EXAMPLE_LOADERS: dict[str, Callable[[], Any]] = {
    "karate": lambda: _remove_edge_attributes(nx.karate_club_graph()),
    "florentine": nx.florentine_families_graph,
    "davis": nx.davis_southern_women_graph,
    "digits": _load_digits,
}


@dataclass
class Spec:
    """The four sections of a specification. Paths in it are relative to ``base_directory``."""

    data: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    prior: dict[str, Any] | str = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    base_directory: Path = Path()

    def fit_settings(self) -> dict[str, Any]:
        """Return the arguments of ``Model.fit``."""
        _check_keys("fit", self.fit, FIT_KEYS)
        settings = dict(self.fit)
        return settings.pop("options", {}) | settings

    def build(self) -> Model:
        """Read the data, and return the model."""
        self.fit_settings()
        arguments, data = dict(self.model), self._read_data()
        is_network = isinstance(data, nx.Graph)
        kind = arguments.pop("kind", "ergm" if is_network else "rbm" if "n_hidden" in arguments else None)
        if kind is None:
            raise InputError(
                "Specify the kind of model to fit to the table: for example kind = 'ising', or n_hidden = 8."
            )
        cls: Callable[..., Model] = get_model_class(str(kind).casefold())
        parameters = inspect.signature(cls).parameters
        data_name = "graph" if is_network else "table" if "table" in parameters else "data"
        if data_name not in parameters or is_network != ("formula" in parameters):
            raise InputError(
                f"A model of kind {kind!r} cannot be fitted to a {'network' if is_network else 'table'}."
            )
        named_parameters = {
            name: parameter
            for name, parameter in parameters.items()
            if parameter.kind is not parameter.VAR_KEYWORD
        }
        if len(named_parameters) == len(parameters):
            _check_keys(
                "model",
                arguments,
                ["kind", *(name for name in named_parameters if name not in (data_name, "prior"))],
            )
        for name, parameter in named_parameters.items():
            if parameter.default is parameter.empty and name not in (data_name, *arguments):
                raise InputError(f"A model of kind {kind!r} needs {name}.")
        return cls(**arguments | {data_name: data, "prior": self._build_prior()})

    def _build_prior(self) -> Prior | None:
        if not isinstance(self.prior, str):
            return prior_from_settings(self.prior) if self.prior else None
        if self.prior.casefold().endswith(".toml"):
            return read_prior(self._resolve_path(self.prior))
        directories = [self.base_directory / ".." / "priors", self.base_directory / "priors"]
        paths_by_name = {file.stem: file for directory in directories for file in directory.glob("*.toml")}
        if self.prior not in paths_by_name:
            raise create_unknown_name_error(
                f"named prior (in a directory 'priors' in or beside {self.base_directory.resolve()})",
                self.prior,
                paths_by_name,
            )
        return read_prior(paths_by_name[self.prior])

    def _resolve_path(self, path: Any) -> Path:
        return self.base_directory / Path(str(path).replace("\\", "/")).expanduser()

    def _read_data(self) -> Any:
        options = dict(self.data)
        source_keys = [key for key in ("table", "ties", "example") if key in options]
        readers: dict[str, Callable[..., Any]] = {"table": read_table, "ties": read_network}
        reader_options = {
            key: list(inspect.signature(reader).parameters)[1:] for key, reader in readers.items()
        }
        common_keys = ["table", "ties", "example", "columns", "exclude"]
        if len(source_keys) != 1:
            _check_keys("data", options, common_keys + reader_options["table"] + reader_options["ties"])
            raise InputError("Give one source of data: a table, the ties of a network, or an example.")
        _check_keys("data", options, common_keys + reader_options.get(source_keys[0], []))
        source = options.pop(source_keys[0])
        columns = options.pop("columns", None)
        exclude = options.pop("exclude", [])
        if "nodes" in options:
            options["nodes"] = self._resolve_path(options["nodes"])
        if source_keys[0] != "example":
            data = readers[source_keys[0]](self._resolve_path(source), **options)
        elif source in EXAMPLE_LOADERS:
            data = EXAMPLE_LOADERS[source]()
        else:
            raise create_unknown_name_error("example", source, EXAMPLE_LOADERS)
        if isinstance(data, nx.Graph):
            if columns or exclude:
                raise InputError("columns and exclude apply to a table, not to a network.")
            return data
        excluded_columns = _find_columns(data, exclude)
        return data[
            [
                name
                for name in (_find_columns(data, columns) if columns else data)
                if name not in excluded_columns
            ]
        ]


def read_spec(path: FilePath) -> Spec:
    """Read a model specification.

    Parameters
    ----------
    path
        A TOML file with the tables ``data`` and ``model``, and optionally ``prior`` and ``fit``.

    Returns
    -------
    Spec
        ``spec.build()`` gives the model, and ``spec.fit_settings()`` the arguments of its ``fit``.
    """
    spec_path = Path(path).expanduser()
    sections = _read_toml(spec_path)
    _check_keys("the top level", sections, SECTION_NAMES)
    for name, section in sections.items():
        if not isinstance(section, dict) and not (name == "prior" and isinstance(section, str)):
            raise InputError(f"{spec_path.name}: {name} must be a table, written [{name}].")
    spec = Spec(**sections, base_directory=spec_path.parent)
    if "prior" in spec.model:
        if "prior" in sections:
            raise InputError(f"{spec_path.name} gives two priors.")
        spec.prior = spec.model.pop("prior")
    return spec


def read_prior(path: FilePath) -> Prior:
    """Read a prior from a TOML file, such as those in the project's ``priors`` directory."""
    return prior_from_settings(_read_toml(Path(path).expanduser()))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Write a Windows path in single quotes." if "\\" in str(error) or "hex" in str(error) else ""
        raise InputError(f"{path.name} is not valid TOML: {error}.{hint}") from None


def _check_keys(section: str, settings: Mapping[str, Any], allowed_keys: Any) -> None:
    for key in settings:
        if key not in allowed_keys:
            raise create_unknown_name_error(f"key in {section}:", key, allowed_keys)


def _find_columns(table: pd.DataFrame, requested_names: Any) -> list[str]:
    names = list(table.columns)
    return [
        names[find_column(names, str(name))]
        for name in (requested_names if isinstance(requested_names, list) else [requested_names])
    ]


def _remove_edge_attributes(graph: nx.Graph) -> nx.Graph:
    for *_, data in graph.edges(data=True):
        data.clear()
    return graph
