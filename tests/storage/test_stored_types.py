"""Labels and attributes of every supported type round-trip through save and load, and failed saves leave no file."""

import datetime as dt
import enum
import json
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import arviz as az
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import foes_bayes as fb
from foes_bayes.storage import serialization
from foes_bayes.storage.codec import decode_value, encode_value
from tests.bayes.model_cases import make_graph, make_model, make_posterior, make_table

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")

BERLIN = ZoneInfo("Europe/Berlin")
LABEL_FACTORIES = {
    "interval": lambda i: pd.Interval(i, i + 0.5, "left"),
    "timestamp_interval": lambda i: pd.interval_range(pd.Timestamp("2020", tz=BERLIN), periods=9)[i],
    "timestamp": lambda i: pd.Timestamp("2020-01-01 00:00:00.000000001") + pd.Timedelta(days=i),
    "zoned_timestamp": lambda i: pd.date_range("2020-10-25", periods=9, freq="h", tz=BERLIN)[i],
    "offset_timestamp": lambda i: pd.Timestamp(f"200{i}-01-01 00:00+05:30"),
    "datetime": lambda i: dt.datetime(2020, 10, 25, 2, i, tzinfo=BERLIN, fold=1),
    "date": lambda i: dt.date(1500 + i, 1, 1),
    "time": lambda i: dt.time(i, 30, tzinfo=dt.UTC),
    "timedelta": lambda i: dt.timedelta(-i, 1, 2),
    "pandas_timedelta": lambda i: pd.Timedelta(i, "ns"),
    "datetime64": lambda i: np.datetime64(i, "ns"),
    "timedelta64": lambda i: np.timedelta64(i, "D"),
    "period": lambda i: pd.Period("2020Q1", "Q-MAR") + i,
    "bytes": lambda i: bytes([255, i, 1]),
    "decimal": lambda i: Decimal(f"{i}.10"),
    "fraction": lambda i: Fraction(i, 7),
    "uuid": lambda i: UUID(int=i),
    "frozenset": lambda i: frozenset([i]),
    "complex": lambda i: complex(i, 1),
    "path": lambda i: Path(f"data/{i}.csv"),
    "tuple": lambda i: (dt.date(2020, 1, 1), i),
    "mixed": lambda i: [1, "1.0", 2.5, b"x", "é", dt.date(2020, 1, 1)][i],
    "nul": lambda i: f"a\0{i}",
    "large_integer": lambda i: 2**70 + i,
}
parametrize_label_types = pytest.mark.parametrize("make_label", LABEL_FACTORIES.values(), ids=LABEL_FACTORIES)


def round_trip_value(value):
    arrays = []
    text = json.dumps(encode_value(value, arrays), allow_nan=False)
    return decode_value(json.loads(text), dict(enumerate(arrays)))


def round_trip_fit(model, idata, directory):
    fb.save(model, idata, directory / "fit.nc")
    loaded_model, loaded_idata = fb.load(directory / "fit.nc")
    xr.testing.assert_identical(loaded_idata, idata)
    assert repr(loaded_model) == repr(model)
    return loaded_model


@parametrize_label_types
def test_node_labels_and_attributes_round_trip(make_label, tmp_path):
    graph = make_graph(0)
    nx.set_node_attributes(graph, {node: make_label(node % 2) for node in graph}, "group")
    graph = nx.relabel_nodes(graph, make_label)
    model = fb.ERGMModel("edges + nodefactor('group')", graph)
    loaded_graph = round_trip_fit(model, make_posterior(model), tmp_path).arguments()["graph"]
    assert repr(list(loaded_graph.nodes(data=True))) == repr(list(graph.nodes(data=True)))


@parametrize_label_types
def test_network_names_round_trip(make_label, tmp_path):
    model = fb.MultiERGMModel("edges", {make_label(index): make_graph(index) for index in range(3)})
    assert repr(round_trip_fit(model, make_posterior(model), tmp_path).names) == repr(model.names)
    assert az.from_netcdf(tmp_path / "fit.nc").posterior.sizes["network"] == 3


@parametrize_label_types
def test_column_labels_round_trip(make_label, tmp_path):
    table = make_table(0).set_axis([make_label(index) for index in range(3)], axis=1)
    model = fb.IsingModel(table)
    assert round_trip_fit(model, make_posterior(model), tmp_path).columns == model.columns


INDEXES = {
    "multi": pd.MultiIndex.from_product([pd.date_range("2020", periods=1), list("abc")], names=["day", "id"]),
    "categorical": pd.CategoricalIndex(["b", "a", "c"], categories=list("cbaz"), ordered=True),
    "bins": pd.CategoricalIndex(pd.cut([1, 5, 9], 3)),
    "interval": pd.interval_range(0, 3),
    "period": pd.period_range("2020-01", periods=3, freq="M"),
    "datetime": pd.DatetimeIndex(["2020-01-01", None, "2021-01-01"]),
    "zoned": pd.DatetimeIndex(["2020-01-01", None, "2021-01-01"], tz=BERLIN),
    "timedelta": pd.to_timedelta([1, 2, 3], "s"),
    "nullable": pd.Index([1, None, 3], dtype="Int64"),
    "string": pd.Index(["a", None, "c"], dtype="string"),
    "missing": pd.Index([pd.NA, pd.NaT, 1], dtype=object),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_pandas_labels_and_dtypes_round_trip(index):
    frame = pd.DataFrame(np.eye(3), index=index, columns=index)
    pd.testing.assert_frame_equal(round_trip_value(frame), frame)
    columns = index.to_frame(index=False)
    pd.testing.assert_frame_equal(round_trip_value(columns), columns)


# xarray never finds two coordinates that hold pd.NA identical.
@pytest.mark.parametrize("name", [name for name in INDEXES if name not in ("string", "missing")])
def test_added_coordinates_and_attributes_round_trip(name, tmp_path):
    model, index = make_model("bernoulli"), INDEXES[name]
    idata = make_posterior(model)
    is_multi = isinstance(index, pd.MultiIndex)
    coords = xr.Coordinates.from_pandas_multiindex(index, "item") if is_multi else {"item": index}
    values = {
        "duration": ("item", [1, 2, 3], {"units": "days since 2000-01-01", "checked": True}),
        "amplitude": ("item", [1j, 2, 3]),
        "date": ((), np.datetime64("2020-01-01", "s")),
    }
    idata["constant_data"] = xr.Dataset(values, coords, attrs={"source": None})
    idata.attrs |= {
        "final": True,
        "settings": {"day": dt.date(2020, 1, 1)},
        "ids": [1],
        "name": "\udcff",
        3: 2**70,
    }
    round_trip_fit(model, idata, tmp_path)


class Color(enum.Enum):
    RED, BLUE = 1, 2


def test_unsupported_node_label_raises_and_writes_no_file(tmp_path):
    model = fb.ERGMModel("edges", nx.relabel_nodes(make_graph(0), {0: Color.RED}))
    with pytest.raises(fb.InputError, match="graph holds a value of type Color"):
        fb.save(model, make_posterior(model), tmp_path / "fit.nc")
    assert list(tmp_path.iterdir()) == []


def test_unsupported_attribute_raises_only_if_used_in_formula(tmp_path):
    graph = make_graph(0)
    nx.set_node_attributes(graph, {node: Color(1 + node % 2) for node in graph}, "color")
    model = fb.ERGMModel("edges", graph)
    fb.save(model, make_posterior(model), path := tmp_path / "fit.nc")
    content, model = path.read_bytes(), fb.ERGMModel("edges + nodematch('color')", graph)
    with pytest.raises(fb.InputError, match=r"would not load.*'color'"):
        fb.save(model, make_posterior(model), path, overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


def test_save_rejects_data_fingerprint_mismatch(tmp_path, monkeypatch):
    model = make_model("rbm")
    monkeypatch.setattr(model, "arguments", make_model("rbm", seed=1).arguments)
    with pytest.raises(fb.InputError, match="stored data differ"):
        serialization.save(model, make_posterior(model), tmp_path / "fit.nc")


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_FSIZE")
def test_write_failure_at_any_offset_raises_and_preserves_existing_file(tmp_path):
    model = make_model("bernoulli")
    fb.save(model, make_posterior(model), path := tmp_path / "fit.nc")
    content = path.read_bytes()
    source = f"""
import resource, foes_bayes as fb
model, idata = fb.load("fit.nc")
idata.attrs["note"] = "changed"
for size in {len(content) - 1}, {len(content) // 2}, 100:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    try:
        fb.save(model, idata, "fit.nc", overwrite=True)
    except OSError:
        print("raised")
"""
    result = subprocess.run([sys.executable, "-c", source], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, ["raised"] * 3), result.stderr
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]
