"""Identify a data file's format by its extension, and open it."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ..core.errors import InputError
from ..core.files import FilePath

GRAPH_FORMATS = {
    ".graphml": "GraphML",
    ".gexf": "GEXF",
    ".gml": "GML",
    ".net": "Pajek",
    ".mtx": "Matrix Market",
}

_TABLE_EXPORT_HINT = "Export it as CSV."
_NETWORK_EXPORT_HINT = "Export the network as GraphML, a Pajek .net file or CSV."
_UNSUPPORTED_FORMATS = [
    ((".dl", ".##h", ".##d"), "UCINET", _NETWORK_EXPORT_HINT),
    ((".vna",), "NetDraw VNA", _NETWORK_EXPORT_HINT),
    ((".paj",), "Pajek project", _NETWORK_EXPORT_HINT),
    ((".gephi", ".gdf"), "Gephi", _NETWORK_EXPORT_HINT),
    ((".cys", ".sif", ".xgmml"), "Cytoscape", _NETWORK_EXPORT_HINT),
    ((".dot", ".gv"), "Graphviz", _NETWORK_EXPORT_HINT),
    ((".sav", ".zsav", ".por"), "SPSS", "Export it as CSV or as a Stata .dta file."),
    ((".sas7bdat", ".xpt"), "SAS", "Load it with pandas.read_sas, and pass the DataFrame."),
    ((".rdata", ".rda", ".rds"), "RData or RDS", "Export it with write.csv, as in 'Coming from R'."),
    ((".mat",), "MATLAB", "Load it with scipy.io.loadmat, and pass the array."),
    ((".npy", ".npz"), "NumPy", "Load it with numpy.load, and pass the array."),
    ((".json", ".jsonl"), "JSON", _TABLE_EXPORT_HINT),
    ((".pkl", ".pickle", ".gpickle"), "pickle", _TABLE_EXPORT_HINT),
    ((".h5", ".hdf5", ".nc"), "HDF5 or netCDF", _TABLE_EXPORT_HINT),
    ((".numbers",), "Apple Numbers", _TABLE_EXPORT_HINT),
    ((".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"), "archive", "Extract it first."),
]

# These formats are often saved as .txt or .dat, where their preamble would be misread as a table's title.
_FORMAT_SIGNATURES = {
    r"dl[\s,]+(n[rcm]?\s*=?\s*\d|format\b)": f"UCINET DL format. {_NETWORK_EXPORT_HINT}",
    r"(%.*\s+)*\*(vertices\s+\d|network\b)": "Pajek format. Give it the extension .net.",
    r"%%matrixmarket": "Matrix Market format. Give it the extension .mtx.",
}


def resolve_file(path: FilePath) -> Path:
    """Expand ``~`` in ``path``, and raise `InputError` unless it is a file."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{file} is not a file.")
    return file


def get_extension(path: FilePath) -> str:
    """Return the lower-case extension of ``path``, ignoring a final ``.gz``."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def check_table_extension(file: Path) -> None:
    """Raise `InputError`, naming the format, if the extension is of a known format that is not a table."""
    extension = get_extension(file)
    if extension in GRAPH_FORMATS:
        raise InputError(
            f"{file.name} is in {GRAPH_FORMATS[extension]} format, not a table. Pass it to read_network as ties."
        )
    for extensions, format_name, remedy in _UNSUPPORTED_FORMATS:
        if extension in extensions:
            raise InputError(f"{file.name} is in an unsupported format ({format_name}). {remedy}")


def check_table_signature(file: Path, first_lines: str) -> None:
    """Raise `InputError`, naming the format, if ``first_lines`` begin a network format that is not a table."""
    for pattern, message in _FORMAT_SIGNATURES.items():
        if re.match(pattern, first_lines.lstrip(), re.IGNORECASE):
            raise InputError(f"{file.name} is in {message}")


@contextmanager
def open_text(file: Path, encoding: str) -> Iterator[IO[str]]:
    """Open a text file, gzipped or not, and report a failure to read or decode it as `InputError`."""
    open_file: Any = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        with open_file(file, "rt", encoding=encoding) as stream:
            yield stream
    except UnicodeError:
        raise InputError(
            f"{file.name} is not {encoding} text. Save it as UTF-8, or name its encoding, "
            "such as encoding='cp1252' or encoding='utf-16'."
        ) from None
    except (LookupError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{file.name} cannot be read: {error}.") from None
