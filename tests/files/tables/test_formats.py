"""One table in every container gives the same cells, and a damaged container names its cause."""

import bz2
import gzip
import json
import lzma
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow
import pytest
import xlsxwriter

from dcell_audit.files import limits
from dcell_audit.files.tables.files import (
    find_table,
    find_tables,
    is_table,
    read_table,
    table_stem,
)
from dcell_audit.files.tables.table import Unopenable

FRAME = pd.DataFrame({"id": ["014e5678", "b", "c"], "step": [0, 1, 2], "loss": [0.5, None, 0.125]})
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "parquet": FRAME.to_parquet,
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "lines.json": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "records.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "columns.json": FRAME.to_json,
    "array.jsonl": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "wrapped.json": lambda path: path.write_text(f'{{"rows": {FRAME.to_json(orient="records")}}}'),
    "split.json": lambda path: FRAME.to_json(path, orient="split"),
    "xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
}
PACKERS = {
    "": bytes,
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}


def has_loss(names):
    return "loss" in names


def read(path):
    return read_table(find_table(path, has_loss), lambda name: name in {"id", "step", "loss"})


def written(folder, kind, packing=""):
    plain, packed = folder / f"plain.{kind}", folder / f"t.{kind}{packing}"
    WRITERS[kind](plain)
    packed.write_bytes(PACKERS[packing](plain.read_bytes()))
    return packed


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize("kind", WRITERS)
def test_the_same_cells_from_every_container(tmp_path, kind, packing):
    table = read(written(tmp_path, kind, packing))
    assert table.texts("id") == ["014e5678", "b", "c"]
    assert [part.tolist() for part in table.numbers("loss")] == [[0, 2], [0.5, 0.125]]
    assert (table.rows, table.cut, table.restarts) == (3, False, ())


@pytest.mark.parametrize(
    ("name", "table", "stem"),
    [
        ("history_a.CSV.GZ", True, "history_a"),
        ("lr0.1.jsonl.zst", True, "lr0.1"),
        ("runs.xlsx", True, "runs"),
        ("runs.tar.gz", False, "runs.tar"),
        ("loss.png", False, "loss.png"),
    ],
)
def test_names(tmp_path, name, table, stem):
    assert (is_table(tmp_path / name), table_stem(tmp_path / name)) == (table, stem)


@pytest.mark.parametrize(
    ("kind", "packing"),
    [("parquet", ""), ("xlsx", ""), ("columns.json", ""), *(("csv", p) for p in PACKERS if p)],
)
def test_a_cut_container_is_unopenable(tmp_path, kind, packing):
    path = written(tmp_path, kind, packing)
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(Unopenable, match=r"cut off.* again"):
        read(path)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet", "jsonl", "json", "xlsx"])
def test_a_git_lfs_pointer(tmp_path, suffix):
    path = tmp_path / f"t.{suffix}"
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n")
    with pytest.raises(Unopenable, match="git lfs pull"):
        find_tables(path, has_loss)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("kind", ["csv", "jsonl", "records.json"])
def test_wide_encodings_hide_the_header(tmp_path, kind, encoding):
    path = written(tmp_path, kind)
    path.write_bytes(path.read_text().encode(encoding))
    with pytest.raises(Unopenable, match="not UTF-8"):
        find_tables(path, has_loss)


def test_latin_1_is_refused_only_in_a_table_that_is_sought(tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes("city,size\nK\u00f6ln,3\n".encode("latin-1"))
    assert find_tables(path, has_loss) == []
    path.write_bytes("id,loss\nK\u00f6ln,3\n".encode("latin-1"))
    with pytest.raises(Unopenable, match="not UTF-8"):
        read(path)


@pytest.mark.parametrize(
    "document",
    [
        {"loss": 0.5, "step": 3},
        {"train": [1, 2], "loss": [3]},
        [1, 2],
        [],
        "loss",
        {"a": [], "b": 1},
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_other_json_is_no_table(tmp_path, document, indent):
    (tmp_path / "t.json").write_text(json.dumps(document, indent=indent) + "\n")
    assert find_tables(tmp_path / "t.json", has_loss) == []


def test_json_with_nested_keys_and_bare_nan(tmp_path):
    (tmp_path / "t.json").write_text('[{"a": {"loss": 1.5}}, {"a": {"loss": NaN}, "late": 2}]')
    table = read_table(find_table(tmp_path / "t.json", lambda names: "a.loss" in names), bool)
    assert str(table.numbers("a.loss")[1].tolist()) == "[1.5, nan]"
    assert table.cells("late") == [None, 2]


def test_tensorboards_json_download_gets_the_names_of_its_csv(tmp_path):
    (tmp_path / "t.json").write_text("[[1758110000.25, 9, 0.5], [1758110001.5, 19, 0.25]]")
    table = read_table(find_table(tmp_path / "t.json", bool), bool)
    assert (table.cells("Step"), table.cells("Value")) == ([9, 19], [0.5, 0.25])


def test_every_sheet_with_a_table_counts(tmp_path):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("empty")
        book.add_worksheet("notes").write_row(0, 0, ["read", "me"])
        for name in ("first", "second"):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, ["id", "loss", "created"])
            sheet.write_row(1, 0, [12345678, 0.1, datetime(2025, 3, 11, 9)])
    found = find_tables(path, has_loss)
    assert [file.sheet for file in found] == ["first", "second"]
    table = read_table(found[1], bool)
    assert [table.texts(n)[0] for n in table.columns] == ["12345678", "0.1", "2025-03-11 09:00:00"]
    with pytest.raises(ValueError, match="'first', 'second' each hold"):
        find_table(path, has_loss)


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", "step,loss\n" + "1,2\n" * 2**19),
        ("jsonl", '{"loss": 2}\n' * 2**18),
        ("jsonl", '{"loss": "' + "2" * 2**21),
        ("json", '[{"loss": "' + "2" * 2**21),
    ],
    ids=["csv", "jsonl", "endless line", "endless item"],
)
def test_the_size_limit_holds_for_the_unpacked_text(tmp_path, monkeypatch, suffix, text, packing):
    monkeypatch.setattr(limits, "TABLE_BYTES", 2**20)
    path = tmp_path / f"t.{suffix}{packing}"
    path.write_bytes(PACKERS[packing](text.encode()))
    with pytest.raises(ValueError, match="limit of 1,048,576"):
        read(path)


def test_a_workbooks_error_cell_is_a_diverged_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"nan_inf_to_errors": True}) as book:
        book.add_worksheet().write_column(0, 0, ["loss", 0.5, float("nan")])
    assert str(read(tmp_path / "t.xlsx").numbers("loss")[1].tolist()) == "[0.5, nan]"


def test_invalid_json_without_our_columns_is_no_table(tmp_path):
    (tmp_path / "t.json").write_text('{"include": ["src", // a comment\n]}')
    assert find_tables(tmp_path / "t.json", has_loss) == []


@pytest.mark.parametrize(
    "odd",
    [{}, {"late": 1}, {"loss": "NaN"}, {"loss": float("nan")}, {"step": 0.5}, {"id": {"a": 1}}],
)
@pytest.mark.parametrize("end", ["\n", "", '\n{"loss": 0.'])
def test_long_json_lines_with_one_odd_line_in_the_middle(tmp_path, odd, end):
    rows = [
        {"id": "2025-03-11", "step": n, "loss": None if n % 3 else n / 7} for n in range(50_000)
    ]
    rows[25_000] |= odd
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)) + end)
    table = read_table(find_table(tmp_path / "t.jsonl", has_loss), bool)
    assert (table.rows, table.cut, table.cells("id")[0]) == (50_000, len(end) > 1, "2025-03-11")
    for name in {"step", "loss", *odd} - {"id"}:
        filled = {n: float(r[name]) for n, r in enumerate(rows) if r.get(name) is not None}
        np.testing.assert_equal(table.numbers(name), (list(filled), list(filled.values())))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_slice_of_a_long_sparse_table(tmp_path, kind):
    frame = pd.DataFrame({"loss": [None if n % 3 else n / 8 for n in range(300_000)]})
    getattr(frame.assign(step=frame.index), f"to_{kind}")(tmp_path / f"t.{kind}")
    table = read(tmp_path / f"t.{kind}").sliced(5, 299_998)
    rows, values = table.numbers("loss")
    np.testing.assert_equal((rows + 5, values * 8), [np.arange(6, 299_998, 3)] * 2)
    assert table.texts("step")[:2] == ["5", "6"]


def test_a_pasted_json_table_is_refused_and_not_passed_over(tmp_path):
    (tmp_path / "t.json").write_text('```json\n[{"loss": 1}]\n```\n')
    with pytest.raises(Unopenable, match="no valid JSON"):
        find_tables(tmp_path / "t.json", has_loss)
