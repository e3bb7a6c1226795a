"""Tables of jobs that were killed in the middle of a row, or resumed and wrote a header again."""

import numpy as np
import pytest

from dcell_audit.files.tables.files import find_table, read_table

VALUES = np.random.default_rng(0).uniform(1, 9, 30).astype(np.float32).tolist()


def read(tmp_path, text):
    path = tmp_path / "t.csv"
    path.write_text(text, newline="")
    return read_table(find_table(path, lambda names: "loss" in names), bool)


@pytest.mark.parametrize(
    "second",
    [
        "step,loss\n3,0.25\n",
        "\ufeffstep,loss\r\n3,0.25\r\n",
        "loss,step\n0.25,3\n",
        "epoch,loss,step\n0,0.25,3\n",
        "step,loss\n\nstep,loss\n3,0.25\nstep,loss\n",
    ],
)
def test_a_second_header_starts_a_block(tmp_path, second):
    table = read(tmp_path, "step,loss\n1,2\n2,0.5\n" + second)
    assert table.numbers("step")[1].tolist() == [1, 2, 3]
    assert table.numbers("loss")[1].tolist() == [2, 0.5, 0.25]
    assert (table.restarts, table.cut) == ((2,), False)


def test_a_column_is_blank_in_the_blocks_that_lack_it(tmp_path):
    table = read(tmp_path, "step,loss,a\n1,2,3\nstep,loss,b\n4,5,6\n")
    assert (table.texts("a"), table.texts("b")) == (["3", None], [None, "6"])


def test_a_row_that_mentions_column_names_is_no_header(tmp_path):
    table = read(tmp_path, "tag,step,loss\nloss,1,2\nstep,2\n")
    assert (table.rows, table.restarts) == (2, ())


@pytest.mark.parametrize("style", ["{!r}", "{:.4f}", "{:.6e}"])
@pytest.mark.parametrize("scale", [0.01, 1e-6, 100])
def test_a_cut_at_any_byte_of_the_last_row_never_gives_a_wrong_number(tmp_path, style, scale):
    cells = [style.format(value * (0.01 if "f" in style else scale)) for value in VALUES]
    rows = [f"{step},{cell}" for step, cell in enumerate(cells)]
    start = "\n".join(["step,loss", *rows[:-1], ""])
    for length in range(1, len(rows[-1])):
        table = read(tmp_path, start + rows[-1][:length])
        present, values = table.numbers("loss")
        assert values == pytest.approx([float(cells[row]) for row in present], rel=1e-7, abs=0)
        assert table.rows == 30 - table.cut
    whole = read(tmp_path, start + rows[-1])
    assert (whole.rows, whole.cut) == (30, False)


def test_a_cut_step(tmp_path):
    assert read(tmp_path, "loss,step\n0.5,98\n0.4,99\n0.3,10").cut
    assert not read(tmp_path, "loss,step\n0.5,98\n0.4,99\n0.3,100").cut


def test_a_cut_in_the_first_value_of_a_column(tmp_path):
    start = f"step,loss,val\n1,{VALUES[0]},\n2,{VALUES[1]},"
    assert read(tmp_path, start + "0.01").cut
    assert not read(tmp_path, start + str(VALUES[2])).cut


def test_the_last_sample_or_run_stays_even_if_its_number_is_short(tmp_path):
    rows = "".join(f"YAL{n}C,{value}\n" for n, value in enumerate(VALUES))
    table = read(tmp_path, f"genes,loss\n{rows}YBR1W,0.5")
    assert (table.rows, table.cut) == (31, False)


def test_a_short_last_row_is_cut_unless_its_writer_shortens_others_too(tmp_path):
    assert read(tmp_path, "step,loss,val\n1,0.5,\n2,0.4").cut
    assert not read(tmp_path, "step,loss,val\n1,0.5\n2,0.4").cut
