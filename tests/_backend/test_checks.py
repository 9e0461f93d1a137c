import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from foes_bayes._backend import numba_internals, nutpie_adapter, pymc_internals
from foes_bayes._backend.checks import IncompatibleDependencyError, set_private_attribute


def test_removed_numba_option_error_names_version(monkeypatch):
    monkeypatch.setattr(numba_internals, "CPUTargetOptions", object)
    with pytest.raises(IncompatibleDependencyError, match=r"numba \d+\.\d+.*_nrt"):
        numba_internals.verify_numba()


def test_changed_array_layout_raises(monkeypatch):
    monkeypatch.setattr(numba_internals, "_ARRAY_FIELDS", numba_internals._ARRAY_FIELDS[::-1])
    with pytest.raises(IncompatibleDependencyError, match="an array has the fields"):
        numba_internals.verify_numba()


def test_setting_missing_private_attribute_raises():
    with pytest.raises(IncompatibleDependencyError, match="has the attribute _cache"):
        set_private_attribute(SimpleNamespace(), "_cache", None, "numba")


def test_changed_pytensor_function_raises():
    with pytest.raises(IncompatibleDependencyError, match=r"pytensor .*jit_fn"):
        pymc_internals.get_numba_function(SimpleNamespace(vm=object()))


def test_new_required_nutpie_field_raises(monkeypatch):
    field_names = [field.name for field in dataclasses.fields(nutpie_adapter.CompiledPyMCModel)]
    monkeypatch.setattr(
        nutpie_adapter, "CompiledPyMCModel", dataclasses.make_dataclass("Model", [*field_names, "added"])
    )
    monkeypatch.setattr(nutpie_adapter, "compile_pointer", lambda *_: None)
    with pytest.raises(IncompatibleDependencyError, match=r"nutpie .*takes the fields"):
        nutpie_adapter.create_nutpie_model(0, np.zeros(1, np.int64), np.zeros(1), np.ones(1), np.asarray)
