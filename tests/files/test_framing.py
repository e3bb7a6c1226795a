"""Cut or damaged at any byte, a binary log gives a true prefix or a clear error."""

import random
from itertools import accumulate

import pytest

from dcell_audit.files.framing import BrokenLog, event_records, wandb_records

from helpers import logs


def wandb_file(records):
    return wandb_records, *logs.framed(records)


def event_file(records):
    framed = list(map(logs.tfrecord, records))
    return event_records, b"".join(framed), list(accumulate(map(len, framed)))


def read(reader, path, data):
    path.write_bytes(data)
    records = []
    try:
        records.extend(reader(path))
    except BrokenLog as broken:
        return records, "cut" if broken.cut else "damaged"
    except ValueError:
        return records, "refused"
    return records, None


@pytest.fixture(params=[wandb_file, event_file])
def write(request):
    return request.param


@pytest.fixture(params=["small", "spanning blocks"])
def case(request):
    """Records, and the offsets to try: all of a small file, or those near the blocks' edges."""
    generator = random.Random(0)
    if request.param == "small":
        return [generator.randbytes(size) for size in (30, 1, 200, 17)], range(400)
    sizes = (32768 - 14 - 3, 5, 70_000, 40, 28_000, 3000)  # the first leaves 3 bytes of padding
    edges = [block * 32768 + offset for block in (1, 2, 3, 4) for offset in range(-12, 30)]
    return list(map(generator.randbytes, sizes)), edges + generator.sample(range(133_000), 80)


def test_a_whole_log_gives_every_record(write, case, tmp_path):
    reader, data, _ = write(case[0])
    assert read(reader, tmp_path / "log", data) == (case[0], None)


def test_a_cut_gives_all_before_it(write, case, tmp_path):
    records, offsets = case
    reader, data, ends = write(records)
    for offset in (offset for offset in offsets if 7 < offset < len(data)):
        got, trouble = read(reader, tmp_path / "log", data[:offset])
        assert got == records[: sum(end <= offset for end in ends)]
        between_records = offset in ends or (32765 <= offset <= 32768 and write is wandb_file)
        assert trouble == (None if between_records else "cut")


def test_damage_gives_a_true_prefix_and_is_noticed(write, case, tmp_path):
    records, offsets = case
    reader, data, ends = write(records)
    generator = random.Random(1)
    for offset in (offset for offset in offsets if offset < len(data)):
        damaged = bytearray(data)
        damaged[offset] ^= 1 << generator.randrange(8)
        got, trouble = read(reader, tmp_path / "log", damaged)
        if got != records:  # padding may change freely
            assert got == records[: sum(end <= offset for end in ends)]
            assert trouble in ("damaged", "refused")


def test_zeros_that_a_crashed_node_left_are_a_cut(write, tmp_path):
    reader, data, ends = write([b"first", b"second record"])
    for kept in (ends[0], ends[0] + 3, ends[1] - 6):
        assert read(reader, tmp_path / "log", data[:kept] + bytes(5000)) == ([b"first"], "cut")
