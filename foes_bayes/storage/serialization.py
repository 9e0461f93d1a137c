"""One netCDF file that holds a fit: draws, data, model, prior, seed and versions."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr

from ..bayes.model import Model
from ..bayes.model_registry import get_model_class
from ..bayes.priors.settings import convert_to_prior, prior_from_settings
from ..core.arrays import Array
from ..core.errors import InputError, suppress_notices
from ..core.files import FilePath, check_writable, write_atomically
from .codec import UnstoredValueError, decode_value, encode_value
from .migrations import migrate_arguments
from .tree_codec import apply_overrides, extract_overrides

FORMAT_VERSION = 2
METADATA_GROUP = "foes_bayes"
_RECORDED_LIBRARIES = (
    "foes-bayes",
    "pymc",
    "pytensor",
    "nutpie",
    "arviz",
    "numba",
    "numpy",
    "scipy",
    "xarray",
)


def save(model: Model, idata: xr.DataTree, path: FilePath, *, overwrite: bool = False) -> None:
    """Write a model and its draws to one netCDF file, which ArviZ opens directly.

    The file is loaded back before it is moved to ``path``. After a failure, ``path`` is as it was.

    Parameters
    ----------
    model, idata
        The model, and the result of fitting it.
    path
        The file.
    overwrite
        Replace an existing file. By default that is an error.

    Raises
    ------
    InputError
        If ``idata`` was fitted to other data, if ``path`` is not writable, or if the file would not load.
    OSError
        If the write fails, as on a full disk.
    """
    if not isinstance(model, Model):
        raise InputError(f"Call save(model, idata, path): the first argument is {type(model).__name__}.")
    model.posterior(idata)
    check_writable(path, overwrite)
    arrays: list[Array] = []
    arguments = model.arguments()
    encoded_arguments = {name: encode_value(value, arrays) for name, value in arguments.items()}
    output_tree, overrides = extract_overrides(idata.drop_nodes(METADATA_GROUP, errors="ignore"))
    encoded_overrides = encode_value(overrides, arrays)
    code_arguments = _select_code_arguments(model, arguments)
    for name in encoded_arguments.keys() - code_arguments.keys():
        _check_storable(name, encoded_arguments[name], arrays)
    _check_storable("idata", encoded_overrides, arrays)
    output_tree[METADATA_GROUP] = xr.Dataset(
        {
            f"array_{i}": ([f"array_{i}_{axis}" for axis in range(array.ndim)], array)
            for i, array in enumerate(arrays)
        },
        attrs={
            "format_version": FORMAT_VERSION,
            "model": model.kind,
            "arguments": json.dumps(encoded_arguments),
            "overrides": json.dumps(encoded_overrides),
            "prior": json.dumps(model.prior.settings()),
            "versions": json.dumps({library: version(library) for library in _RECORDED_LIBRARIES}),
        },
    )
    # Data compress well. Draws do not, and would only be slower to write.
    encoding = {
        node.path: {
            name: {"zlib": True, "complevel": 1}
            for name, values in node.data_vars.items()
            if values.dtype.kind in "iu" and values.size > 1000
        }
        for node in output_tree.subtree
    }
    with write_atomically(path, overwrite) as temporary_path:
        try:
            # HDF5 crashes the process after a failed write to disk, so it writes to memory.
            temporary_path.write_bytes(output_tree.to_netcdf(engine="h5netcdf", encoding=encoding))
            _verify_file(temporary_path, model, code_arguments)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{path} was not written, because it would not load: {error} "
                "Labels and attributes of your own classes are not stored; convert them to str."
            ) from error


def _select_code_arguments(model: Model, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that are Python code, which the caller of `load` must pass again."""
    code_arguments = {name: value for name, value in arguments.items() if callable(value)}
    settings = model.prior.settings()
    if any(
        prior_settings.get("kind") == "code"
        for prior_settings in (settings, *settings.get("blocks", {}).values())
    ):
        code_arguments["prior"] = model.prior
    return code_arguments


def _check_storable(name: str, encoded_value: Any, arrays: list[Array]) -> None:
    try:
        decode_value(encoded_value, dict(enumerate(arrays)))
    except UnstoredValueError as error:
        raise InputError(
            f"{name} holds a value of type {error}, which a file cannot store. Convert it to str."
        ) from None


def _verify_file(file: Path, model: Model, code_arguments: dict[str, Any]) -> None:
    """Raise unless ``file`` loads as a model that has the data of ``model`` and accepts the stored draws."""
    with suppress_notices():
        loaded_model, idata = load(file, **code_arguments)
    loaded_model.posterior(idata)
    if loaded_model._data_fingerprint != model._data_fingerprint:
        raise InputError("The stored data differ from the model's.")


def load(path: FilePath, **code: Any) -> tuple[Model, xr.DataTree]:
    """Restore a model and its draws. Nothing in the file is run as code.

    Parameters
    ----------
    path
        A file written by `save`.
    **code
        Arguments of the model that were Python code, which a file does not hold: for example ``prior=``.

    Returns
    -------
    model, idata
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{file} is not a file.")
    try:
        tree = xr.load_datatree(file, engine="h5netcdf")
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{file.name} is damaged, or is not a netCDF file: {error}") from None
    if METADATA_GROUP not in tree.children:
        raise InputError(
            f"{file.name} holds no model, so save did not write it. Open it with arviz.from_netcdf."
        )
    metadata = tree[METADATA_GROUP]
    if (format_version := metadata.attrs["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{file.name} has format {format_version}, and this version reads up to {FORMAT_VERSION}. Upgrade."
        )
    arrays = {
        int(str(name).removeprefix("array_")): values.values for name, values in metadata.data_vars.items()
    }
    arguments = dict(code)
    prior_settings = json.loads(metadata.attrs["prior"])
    if "prior" not in code:
        arguments["prior"] = prior_from_settings(prior_settings)
    elif isinstance(code["prior"], Mapping) and prior_settings["kind"] != "code":
        # Blocks that the mapping omits keep the default that they were fitted with.
        prior_settings.pop("blocks", None)
        arguments["prior"] = convert_to_prior(code["prior"], prior_from_settings(prior_settings))
    for name, value in json.loads(metadata.attrs["arguments"]).items():
        try:
            if name not in code:
                arguments[name] = decode_value(value, arrays)
        except UnstoredValueError as error:
            raise InputError(
                f"This model's {name} was Python code ({error}), which a file does not hold. "
                f"Pass it: load(path, {name}=...)."
            ) from None
    idata = tree.drop_nodes(METADATA_GROUP)
    if "overrides" in metadata.attrs:
        idata = apply_overrides(idata, decode_value(json.loads(metadata.attrs["overrides"]), arrays))
    return get_model_class(metadata.attrs["model"])(**migrate_arguments(arguments, format_version)), idata
