"""Logs written byte by byte from the formats' descriptions."""

import csv
import json
import struct
import zlib

import google_crc32c
import numpy as np

BEFORE_FIX, AFTER_FIX = 1_757_000_000, 1_795_000_000


def config(reduction="mean", alpha=0.3, auxiliary=True, **trainer):
    loss = {"alpha": alpha, "use_auxiliary_losses": auxiliary}
    loss |= {"aux_reduction": reduction} if reduction else {}
    return {"regression_task": {"dcell_loss": loss}, "trainer": {"devices": 1, **trainer}}


def history(steps=40, alpha=0.3, heads=1.0, started=AFTER_FIX, first=0):
    """Rows in float32, as a trainer logs them. `heads` scales the auxiliary loss."""
    random, rows = np.random.default_rng(first), []
    for index in range(first, first + steps):
        place = {"epoch": index // 10, "trainer/global_step": 10 * index + 9}
        place["_timestamp"] = started + 60.25 * index
        for stage in ["train", "val"] if index % 10 == 9 else ["train"]:
            primary = np.float32(0.004 + 0.5 * 0.8**index * random.uniform(0.8, 1.2))
            auxiliary = np.float32(heads * random.uniform(0.004, 0.006))
            weighted = np.float32(alpha) * auxiliary
            values = {
                "loss": primary + weighted,
                "primary_loss": primary,
                "auxiliary_loss": auxiliary,
                "weighted_auxiliary_loss": weighted,
            }
            values |= {"gene_interaction/MSE": primary} if stage == "val" else {}
            rows.append(place | {f"{stage}/{name}": float(v) for name, v in values.items()})
    return rows


def write_csv(path, rows, **dialect):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({k: None for row in rows for k in row}), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_export(folder, rows, run="ab12cd34", reduction="mean", auxiliary=True, terms=2655):
    """A history file and a runs table for one run."""
    write_csv(folder / f"history_{run}.csv", rows)
    row = {"run_id": run, "use_auxiliary_losses": auxiliary, "aux_alpha": 0.3}
    write_csv(folder / "runs.csv", [row | {"aux_reduction": reduction, "num_go_terms": terms}])
    return folder


def varint(number):
    data = bytearray()
    while number > 127:
        data.append(number & 127 | 128)
        number >>= 7
    return bytes([*data, number])


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value % 2**64)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def items(mapping, key_field=1):
    pairs = (field(key_field, k) + field(16, json.dumps(v)) for k, v in mapping.items())
    return b"".join(field(1, pair) for pair in pairs)


def run_record(run, settings, started=AFTER_FIX, name="", group="", commit="", fork=""):
    body = field(1, run) + field(4, items(settings)) + field(6, group) + field(8, name)
    body += field(21, field(2, commit)) + field(23, field(1, fork))
    return field(17, body + field(17, field(1, started)))


def history_record(row, step):
    return field(2, items(row, key_field=2) + field(2, field(1, step)))


def console_record(text, stream=0):
    return field(13, field(1, stream) + field(3, text))


def config_record(settings):
    return field(5, items(settings))


def framed(records, blocks_from=0):
    """The bytes of a .wandb file, and the offset at which each record is complete."""
    data, ends = bytearray(b":W&B\xe1\xbe\x00"), []
    for record in records:
        first = True
        while record or first:
            if (room := (blocks_from - len(data)) % 32768) < 7:
                data += bytes(room)
                room = 32768
            piece, record = record[: room - 7], record[room - 7 :]
            kind = (2 if record else 1) if first else (3 if record else 4)
            data += struct.pack("<IHB", zlib.crc32(bytes([kind]) + piece), len(piece), kind) + piece
            first = False
        ends.append(len(data))
    return bytes(data), ends


def write_wandb(folder, run, settings, rows, started=AFTER_FIX, **labels):
    records = [run_record(run, settings, started, **labels)]
    for step, row in enumerate(rows):  # a row may be a finished record of another kind
        records.append(row if isinstance(row, bytes) else history_record(row, step))
    path = (
        folder / "wandb" / f"offline-run-20270101_{started % 999_983:06}-{run}" / f"run-{run}.wandb"
    )
    path.parent.mkdir(parents=True)
    path.write_bytes(framed(records)[0])
    return path


def scalar_event(tag, step, value, time=AFTER_FIX):
    number = b"\x15" + struct.pack("<f", value)
    return field(1, float(time)) + field(2, step) + field(5, field(1, field(1, tag) + number))


def tfrecord(data):
    def checksum(part):
        crc = google_crc32c.value(part)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    length = struct.pack("<Q", len(data))
    return length + checksum(length) + data + checksum(data)


def write_events(folder, scalars, time=AFTER_FIX):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{time}.node.1.0"
    path.write_bytes(b"".join(tfrecord(scalar_event(*scalar, time)) for scalar in scalars))
    return path


def as_scalars(rows):
    clock = ("trainer/global_step", "_timestamp")
    return [(k, row[clock[0]], v) for row in rows for k, v in row.items() if k not in clock]
