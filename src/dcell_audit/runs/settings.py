"""What a config or a row of a runs table says about a DCell run."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from dcell_audit.files.tables.cells import parse_flag, parse_numbers, tidy

T = TypeVar("T")

# The keys that give each setting, the most telling first. A key may have more sections before it.
KEYS = {
    "alpha": ("dcell_loss.alpha", "aux_alpha"),
    "auxiliary": ("use_auxiliary_losses",),
    "reduction": ("aux_reduction",),
    "batch_size": ("val_batch_size", "data_module.batch_size", "batch_size_per_gpu", "batch_size"),
    "devices": ("trainer.devices", "devices"),
    "nodes": ("trainer.num_nodes", "num_nodes"),
    "precision": ("trainer.precision", "precision"),
    "accelerator": ("trainer.accelerator", "accelerator"),
    "terms": ("num_go_terms", "model/num_go_terms"),
    "model": ("model.model_version", "model"),
    "loss": ("regression_task.loss",),
    "checkpoint": ("checkpoint_path", "ckpt_path"),
    "transform": ("forward_transform",),
    "graph": ("cell_graph",),
}
_LOSS_SECTION = "dcell_loss."
# How a printed or YAML-dumped HeteroData gives its number of terms.
GRAPH_TERMS = re.compile(r"gene_ontology(?:=\{|: !!python).*?num_nodes(?:=|: )(\d+)", re.DOTALL)


@dataclass(frozen=True)
class Settings:
    """None stands for what the source does not say."""

    alpha: float | None = None
    auxiliary: bool | None = None
    reduction: str | None = None
    batch_size: int | None = None
    ranks: int | None = None
    precision: str | None = None
    on_gpu: bool | None = None
    terms: int | None = None
    is_dcell: bool | None = None
    checkpoint: str | None = None
    transforms_targets: bool | None = None
    complete: bool | None = None  # a whole training config, in which a missing key means something

    @property
    def objective(self) -> tuple[float | None, bool | None, str | None]:
        return self.alpha, self.auxiliary, self.reduction


def first_known(sources: Iterable[Settings]) -> Settings:
    values: dict[str, Any] = {}
    for source in sources:
        for name in (field.name for field in fields(Settings)):
            if values.get(name) is None:
                values[name] = getattr(source, name)
    return Settings(**values)


def key_name(key: str) -> str:
    return re.sub(r"[ -]", "_", key.lower()).removesuffix(".value")


def is_setting(key: str) -> bool:
    dotted = f".{key_name(key)}"
    return dotted == ".alpha" or dotted.endswith(_ENDINGS)


def read_settings(config: Mapping[str, Any], project: str | None, *, whole: bool) -> Settings:
    """`whole` tells a run's own config from an export, which keeps only some keys."""
    entries = {f".{key_name(key)}": value for key, value in config.items() if is_setting(key)}
    if ".use_auxiliary_losses" in entries or ".aux_reduction" in entries:
        entries.setdefault(".aux_alpha", entries.get(".alpha"))

    def get(name: str, parse: Callable[[str], T | None]) -> T | None:
        for ending in KEYS[name]:
            for key in sorted((key for key in entries if key.endswith(f".{ending}")), key=len):
                text = _text(entries[key])
                try:
                    if text is not None:
                        return parse(text)
                except ValueError as error:
                    raise ValueError(f"{key[1:]}: {error}") from None
        return None

    objective = get("alpha", _number), get("auxiliary", parse_flag), get("reduction", str.lower)
    devices, accelerator = get("devices", _devices), get("accelerator", str.lower)
    on_gpu = {"gpu": True, "cuda": True, "cpu": False, "mps": False}.get(accelerator or "")
    if on_gpu is None and (devices or 1) > 1 and ".batch_size_per_gpu" in entries:
        on_gpu = True
    terms, graph = get("terms", _count), get("graph", GRAPH_TERMS.search)
    model, loss = get("model", str.lower), get("loss", str.lower)
    is_dcell = None
    if loss:  # a config may hold the settings of several losses, and this one picks among them
        is_dcell = "dcell" in loss
    elif objective != (None, None, None) or "dcell" in f"{model} {project}".lower():
        is_dcell = True
    elif (model and not whole) or _names_a_model(project):
        is_dcell = False
    return Settings(
        *objective,
        batch_size=get("batch_size", _count) or None,
        ranks=devices * (get("nodes", _count) or 1) if devices else None,
        precision=get("precision", str.lower),
        on_gpu=on_gpu,
        terms=int(graph[1]) if terms is None and graph else terms,
        is_dcell=is_dcell,
        checkpoint=get("checkpoint", str),
        transforms_targets=bool(get("transform", str)) or None,
        complete=(whole and any(_LOSS_SECTION in key for key in entries)) or None,
    )


def _names_a_model(project: str | None) -> bool:
    """torchcell's projects are called torchcell_<experiment>_<model>."""
    return bool(re.fullmatch(r"torchcell_\d[^_]*_.+", project or ""))


def _text(value: object) -> str | None:
    if isinstance(value, list):  # only its length matters, and aliases can make its text endless
        value = [0] * len(value)
    text = tidy(value)
    # NaN is pandas' blank, and "${...}" is a reference that Hydra has not resolved.
    return None if text is None or text.lower() == "nan" or text.startswith("${") else text


def _number(text: str, *, whole: bool = False) -> float:
    (number,) = parse_numbers([text], whole=whole, comma_is_decimal=True)
    if not math.isfinite(number):
        raise ValueError(f"{text!r} is not finite")
    return number


def _count(text: str) -> int | None:
    """None for "auto", -1 and the like."""
    if not text[0].isdigit():
        return None
    return int(_number(text, whole=True))


def _devices(text: str) -> int | None:
    is_list = text.startswith("[") or re.fullmatch(r"(\d+, ?)+([1-9]\d*)?", text)
    return len(re.findall(r"\d+", text)) if is_list else _count(text)


_ENDINGS = tuple(f".{key}" for keys in KEYS.values() for key in keys)
