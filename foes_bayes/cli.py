"""The ``foes-bayes`` command. Slow imports are deferred to the commands, so that ``--help`` is fast."""

import inspect
import itertools
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

import foes_bayes as fb

from .core.errors import FoesError, InputError, Notice, create_unknown_name_error
from .core.files import check_directory_writable, check_writable

DEMO_FORMULA = "edges + nodematch('club') + gwesp(0.25, fixed=TRUE)"

app = typer.Typer(
    help="Fit network models, Boltzmann machines and Markov random fields, and audit their stability.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

OutputDirectoryOption = Annotated[Path | None, typer.Option(help="Output directory. By default, a new one.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace earlier results in the output directory.")
]
QuietOption = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]
SeedOption = Annotated[int | None, typer.Option(min=0, help="The same seed gives the same result.")]
CoresOption = Annotated[int | None, typer.Option(min=1, help="Threads. By default, all cores.")]
TableOption = Annotated[Path | None, typer.Option(help="A table of binary columns: CSV, TSV or Excel.")]
TiesOption = Annotated[
    Path | None, typer.Option("--ties", "--edges", help="Edge list, adjacency matrix or graph file.")
]
NodesOption = Annotated[Path | None, typer.Option(help="A table of node ids and attributes.")]
DirectedOption = Annotated[bool, typer.Option("--directed", help="Ties have a direction.")]
FormulaOption = Annotated[
    str | None, typer.Option(help='Terms as in R\'s ergm: "edges + gwesp(0.25, fixed=TRUE)".')
]
ReadOption = Annotated[
    list[str] | None,
    typer.Option(
        help="An option of the data's reader, such as header=2, sheet=Ties or encoding=cp1252. Repeatable."
    ),
]


@app.command()
def demo(
    out: OutputDirectoryOption = None, overwrite: OverwriteOption = False, quiet: QuietOption = False
) -> None:
    """Fit and audit Zachary's karate club."""
    output_directory = _resolve_output_directory(out, "demo", ["fit.nc", "report.html"], overwrite)
    from .bayes.specification import Spec

    _fit_and_audit(
        Spec({"example": "karate"}, {"formula": DEMO_FORMULA}, {}, {"random_seed": 1}),
        output_directory,
        overwrite,
        quiet,
    )


@app.command()
def fit(
    spec: Annotated[Path | None, typer.Argument(help="A TOML specification. Flags override it.")] = None,
    table: TableOption = None,
    ties: TiesOption = None,
    nodes: NodesOption = None,
    directed: DirectedOption = False,
    read: ReadOption = None,
    exclude: Annotated[list[str] | None, typer.Option(help="A column to leave out. Repeatable.")] = None,
    formula: FormulaOption = None,
    model: Annotated[str | None, typer.Option(help="The kind of model, such as ising, rbm or dbm.")] = None,
    hidden: Annotated[list[int] | None, typer.Option(help="Hidden units. Repeat it for each layer.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Values at or above it count as 1.")] = None,
    prior: Annotated[Path | None, typer.Option(help="A TOML file of prior settings.")] = None,
    draws: Annotated[int | None, typer.Option(min=1, help="Kept draws per chain.")] = None,
    tune: Annotated[int | None, typer.Option(min=0, help="Tuning steps per chain.")] = None,
    chains: Annotated[int | None, typer.Option(min=1, help="Chains.")] = None,
    seed: SeedOption = None,
    cores: CoresOption = None,
    out: OutputDirectoryOption = None,
    overwrite: OverwriteOption = False,
    quiet: QuietOption = False,
) -> None:
    """Fit a model and audit it. Writes fit.nc and report.html."""
    output_directory = _resolve_output_directory(out, "fit", ["fit.nc", "report.html"], overwrite)
    from .bayes.specification import Spec

    specification = fb.read_spec(spec) if spec else Spec()
    if table or ties:
        specification.data = {
            key: value for key, value in specification.data.items() if key not in ("table", "ties", "example")
        }
    specification.data |= _filter_set_flags(
        table=table, ties=ties, nodes=nodes, directed=directed, exclude=exclude
    )
    specification.data |= _parse_reader_options(
        read, fb.read_network if "ties" in specification.data else fb.read_table
    )
    hidden_sizes = hidden[0] if hidden and len(hidden) == 1 else hidden
    specification.model |= _filter_set_flags(formula=formula, kind=model, n_hidden=hidden_sizes)
    (specification.data if "ties" in specification.data else specification.model).update(
        _filter_set_flags(threshold=threshold)
    )
    specification.fit |= _filter_set_flags(
        draws=draws, tune=tune, chains=chains, random_seed=seed, cores=cores
    )
    if prior:
        specification.prior = str(prior.absolute())
    _fit_and_audit(specification, output_directory, overwrite, quiet)


@app.command()
def audit(
    file: Annotated[
        Path,
        typer.Argument(
            help="A saved fit (.nc), weights (.npz), an MRF (.uai) or ERGM coefficients (.csv, .xlsx)."
        ),
    ],
    formula: FormulaOption = None,
    ties: TiesOption = None,
    nodes: NodesOption = None,
    directed: DirectedOption = False,
    table: TableOption = None,
    read: ReadOption = None,
    coding: Annotated[str | None, typer.Option(help="How the weights code a unit: 01 or pm1.")] = None,
    seed: SeedOption = 0,
    cores: CoresOption = None,
    out: OutputDirectoryOption = None,
    overwrite: OverwriteOption = False,
    quiet: QuietOption = False,
) -> None:
    """Audit a saved fit, or a model fitted elsewhere. Writes report.html and audit.json."""
    output_directory = _resolve_output_directory(out, "audit", ["report.html", "audit.json"], overwrite)
    options: dict[str, Any] = {"random_seed": seed, "cores": cores, "progressbar": not quiet}
    flags = _filter_set_flags(
        formula=formula, ties=ties, nodes=nodes, directed=directed, table=table, coding=coding
    )
    suffix, reader_options = (
        file.suffix.lower(),
        _parse_reader_options(read, fb.read_network if ties else fb.read_table),
    )
    applicable_flags = {".nc": [], ".uai": [], ".npz": ["table", "coding"]}.get(
        suffix, ["formula", "ties", "nodes", "directed"]
    )
    if inapplicable_flags := [name for name in flags if name not in applicable_flags]:
        raise InputError(f"--{inapplicable_flags[0]} does not apply to a {suffix} file.")
    if suffix == ".nc":
        result = fb.audit(*fb.load(file), **options)
    elif suffix == ".uai":
        result = fb.audit(fb.MRF.from_uai(file), **options)
    elif suffix == ".npz":
        data = fb.read_table(table, **reader_options) if table else None
        result = fb.audit_weights(file, coding=coding, data=data, **options)
    elif formula and ties:
        result = fb.audit_ergm(
            formula, file, fb.read_network(ties, nodes, directed or None, **reader_options), **options
        )
    else:
        raise InputError(f"To audit {file.name} as ERGM coefficients, give --formula and --ties.")
    result.to_html(output_directory / "report.html", overwrite=overwrite)
    result.to_json(output_directory / "audit.json", overwrite=overwrite)
    print(f"{result}\n\nWrote {output_directory / 'report.html'} and {output_directory / 'audit.json'}")


@app.command()
def infer(
    file: Annotated[Path, typer.Argument(help="A model in the UAI format.")],
    evidence: Annotated[Path | None, typer.Option(help="A UAI evidence file.")] = None,
    method: Annotated[
        str, typer.Option(help="auto, exact, bethe, trw, hypertree, mean_field or ais.")
    ] = "auto",
    width: Annotated[int | None, typer.Option(min=1, help="The width of the hypertree bound.")] = None,
    marginals: Annotated[
        bool, typer.Option("--marginals", help="Also print each variable's marginal.")
    ] = False,
    seed: SeedOption = 0,
    quiet: QuietOption = False,
) -> None:
    """Compute log Z and marginals of a Markov random field."""
    mrf = fb.MRF.from_uai(file, evidence=evidence)
    options: dict[str, Any] = _filter_set_flags(width=width) | {
        "method": method,
        "random_seed": seed,
        "progressbar": not quiet,
    }
    print(f"{mrf}\nlog Z = {fb.log_z(mrf, **options):.12g}")
    if marginals:
        options["method"] = "sampling" if method == "ais" else method
        result = fb.marginals(mrf, **options)
        print(f"Marginals ({'exact' if result.exact else 'estimates'}; {result.method}):")
        for site in range(mrf.n_sites):
            print(site, *(f"{probability:.6g}" for probability in result[site]))


def _filter_set_flags(**flags: Any) -> dict[str, Any]:
    values = {name: value for name, value in flags.items() if value is not None and value is not False}
    return {name: value.absolute() if isinstance(value, Path) else value for name, value in values.items()}


def _parse_reader_options(pairs: list[str] | None, reader: Any) -> dict[str, Any]:
    """Parse NAME=VALUE pairs. A value is read as in TOML, where text may go without its quotes."""
    options, reader_parameters = {}, inspect.signature(reader).parameters
    for name, _, text in (pair.partition("=") for pair in pairs or []):
        if (
            name not in reader_parameters
            or reader_parameters[name].kind is not inspect.Parameter.KEYWORD_ONLY
        ):
            raise create_unknown_name_error(
                "option of --read",
                name,
                [
                    parameter_name
                    for parameter_name, parameter in reader_parameters.items()
                    if parameter.kind is parameter.KEYWORD_ONLY
                ],
            )
        try:
            options[name] = tomllib.loads(
                f"value = {text.replace('False', 'false').replace('True', 'true')}"
            )["value"]
        except tomllib.TOMLDecodeError:
            options[name] = text
    return options


def _resolve_output_directory(
    out: Path | None, command_name: str, file_names: list[str], overwrite: bool
) -> Path:
    """Return the output directory, after checking that ``file_names`` can be written to it."""
    if out is None:
        candidates = (
            Path(f"foes-{command_name}{f'-{suffix_number}' if suffix_number > 1 else ''}")
            for suffix_number in itertools.count(1)
        )
        out = next(candidate for candidate in candidates if overwrite or not candidate.exists())
        if not out.exists():  # it is created with the first result, so that bad input leaves nothing
            check_directory_writable(Path.cwd())
            return out
    for file_name in file_names:
        if (out / file_name).exists() and not overwrite:
            raise InputError(f"{out / file_name} exists. Choose another --out, or pass --overwrite.")
        check_writable(out / file_name, overwrite)
    return out


def _fit_and_audit(spec: Any, output_directory: Path, overwrite: bool, quiet: bool) -> None:
    model, settings = spec.build(), spec.fit_settings()
    print(model, flush=True)
    idata = model.fit(**settings, progressbar=not quiet)
    _save_fit(model, idata, output_directory / "fit.nc", overwrite)
    try:
        result = fb.audit(model, idata, cores=settings.get("cores"), progressbar=not quiet)
        result.to_html(output_directory / "report.html", overwrite=overwrite)
    except BaseException:
        print(f"The audit did not finish. The fit is saved in {output_directory / 'fit.nc'}")
        raise
    print(
        f"\n{_format_estimates(model.posterior(idata))}\n\n{result}\n\nWrote {output_directory / 'fit.nc'} "
        f"and {output_directory / 'report.html'}"
    )


def _save_fit(model: Any, idata: Any, path: Path, overwrite: bool) -> None:
    """Save a fit. If ``path`` has become unusable, save it to a temporary directory and raise."""
    try:
        fb.save(model, idata, path, overwrite=overwrite)
    except (InputError, OSError) as error:
        recovery_path = Path(tempfile.mkdtemp(prefix="foes-bayes-")) / path.name
        fb.save(model, idata, recovery_path)
        raise FoesError(
            f"Could not write {path}: {str(error).rstrip('.')}. The fit is saved in {recovery_path}"
        ) from error


def _format_estimates(posterior: Any) -> str:
    if (parameter_count := sum(values[0, 0].size for values in posterior.values())) > 25:
        return f"The report and fit.nc hold the {parameter_count} parameters."
    import arviz as az

    return az.summary(posterior).to_string()


def main() -> None:
    """Run the command, turning bad input into one line and a non-zero exit code."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.simplefilter("always", Notice)
    warnings.formatwarning = lambda message, *_, **__: f"Note: {message}\n"
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except (FoesError, OSError) as error:
        print(f"Error: {' '.join(str(error).split())}", file=sys.stderr)
        sys.exit(1)
    except typer.TyperException as error:
        print(f"Error: {error.format_message()}", file=sys.stderr)
        sys.exit(2)
