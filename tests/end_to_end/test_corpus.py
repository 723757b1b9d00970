"""Other people's public files, which are not a part of this repository."""

import csv
import json
from pathlib import Path

import h5py
import pyarrow.parquet as pq
import pytest
from helpers import FORMATS, assert_same, read, refused, spelled

import shardtool

SOURCES = Path(__file__).parents[3] / "shared" / "corpus" / "SOURCES.tsv"
LISTED = (
    list(csv.DictReader(SOURCES.read_text().splitlines(), delimiter="\t"))
    if SOURCES.exists()
    else []
)
FILES = {row["file"]: row["rows"] for row in LISTED if "expected/" not in row["file"]}
if FILES:
    FILES["csv/csvkit_FY09_EDU_Recipients_by_State.csv"] = 52  # without its last line, of commas

# The refusal, and then the options that it points to, with the rows that they give.
REFUSALS = {
    "hdf5/aict_gamma_diffuse_cta.hdf5": ("--hdf5-group", {"hdf5_group": "array_events"}, 198),
    "hdf5/aict_pandas_fixed_object_block.hdf": ("pickled.*--columns", {"columns": "index"}, 400),
    "hdf5/anndata_v0.11.4.h5ad": ("--hdf5-group", {"hdf5_group": "obs"}, 10),
    "hdf5/anndata_v0.7.8.h5ad": ("--hdf5-group", {"hdf5_group": "layers/array"}, 30),
    "hdf5/cooler_hg19_2000kb.cool": ("--hdf5-group", {"hdf5_group": "pixels"}, 38156),
    "hdf5/matlab73_struct.mat": ("--hdf5-group", {"hdf5_group": "s/c"}, 3),
    "hdf5/netcdf4_cloud_top_height.nc": ("--columns", {"columns": "HT,DQF,y"}, 300),
    "hdf5/pytables_lzo1.h5": ("lzo.*repack", None, 0),
    "hdf5/pytables_times_nested_be.h5": ("h5py cannot read its type", None, 0),
    "parquet/duckdb_bigdecimal.parquet": ("precision", None, 0),
    "parquet/duckdb_timetz.parquet": ("UTC.*--allow", {"allow": "raw-values"}, 3),
    "parquet/pt_incorrect_map_schema.parquet": ("Map keys", None, 0),
    "tfrecord/tfranking_numerical_elwc.tfrecord": ("not tf.train.Example", None, 0),
}


@pytest.mark.parametrize("name", FILES)
def test_into_every_format_and_back(corpus, name):
    message, options, rows = REFUSALS.get(name, (None, {}, FILES[name]))
    if message:
        with refused(f"(?s){message}"):
            read(corpus / name)
    if options is None:
        return
    table = read(corpus / name, **options)
    assert len(table) == int(rows)
    for format in FORMATS:
        shardtool.convert(corpus / name, format, allow_empty=True, format=format, **options)
        assert_same(read(format), table)


@pytest.mark.parametrize("name", [name for name in FILES if name.startswith("csv/spectrum")])
def test_csv_against_the_expected_values(corpus, name):
    expected = json.loads(
        (corpus / name.replace("/", "/expected/")).with_suffix(".json").read_text()
    )
    rows = read(corpus / name).to_pylist()
    assert [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows] == expected


@pytest.mark.parametrize(
    "name",
    [n for n in FILES if n.startswith("parquet/") and n not in REFUSALS and "int96" not in n],
)
def test_parquet_against_pyarrow(corpus, name):
    expected = pq.ParquetFile(corpus / name, coerce_int96_timestamp_unit="us").read()
    assert list(map(spelled, read(corpus / name).columns)) == list(map(spelled, expected.columns))


def test_known_values(corpus):
    times = read(corpus / "parquet/pt_int96_from_spark.parquet").column(0).cast("int64").to_pylist()
    assert times[2:] == [253402225200000000, 1735599600000000, None, 9089380393200000000]
    assert read(corpus / "csv/vega_zipcodes.csv")["zip_code"][0].as_py() == "00501"
    assert read(corpus / "csv/penguins_raw.csv")["Body Mass (g)"][:4].to_pylist() == [
        3750,
        3800,
        3250,
        None,
    ]
    assert read(corpus / "csv/pvlib_cams_radiation_monthly.csv").schema.names[:2] == [
        "Observation period",
        "TOA",
    ]
    with h5py.File(corpus / "hdf5/caffe_sample_data.h5") as h5:
        assert (shardtool.open(h5.filename)[9]["data"] == h5["data"][9]).all()
