"""Give PyTensor a temporary cache where its default directory is not writable, since its import would fail."""

import atexit
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path


def configure_pytensor_cache() -> None:
    """Set ``base_compiledir`` in ``PYTENSOR_FLAGS`` if the default is read-only and the user has not set one."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if "pytensor" in sys.modules or sys.platform == "win32" or "compiledir" in flags:
        return
    directory = os.path.expanduser("~/.pytensor")
    existing_ancestor = next(
        path for path in (Path(directory), *Path(directory).parents) if os.access(path, os.F_OK)
    )
    if existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK):
        return
    config_files = os.environ.get("PYTENSORRC", "~/.pytensorrc").split(os.pathsep)
    for config_file in map(os.path.expanduser, config_files):
        if os.access(config_file, os.R_OK) and b"compiledir" in Path(config_file).read_bytes():
            return
    temporary_directory = tempfile.mkdtemp(prefix="foes-bayes-pytensor-")
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir={shlex.quote(temporary_directory)}"
