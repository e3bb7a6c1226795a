import pickle
from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcell_audit import DCellLoss, Recorder, WrongObjective
from dcell_audit.capture.files import read_step

from helpers.objectives import FAULTS, REGIMES, Loss, arguments, broadcast, paired

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SIXTEEN_BITS = (torch.bfloat16, torch.float16)


def batch(terms=6, size=32, dtype=torch.float32, centre=0.0, spread=0.06, seed=0):
    """Untrained heads, and targets that vary as little as the real ones."""
    random = torch.Generator().manual_seed(seed)
    heads = 0.3 * torch.randn(terms, size, generator=random)
    target = centre + spread * torch.randn(size, generator=random)
    return heads.to(dtype).requires_grad_(), target


def run(recorder, loss, given, step=0, scale=None, **options):
    """One step under autocast. Without `scale`, the backward pass follows the block."""
    dtype = given[0].dtype
    with recorder.step(loss, step, **options):
        with torch.autocast("cpu", dtype) if dtype in SIXTEEN_BITS else nullcontext():
            total, _ = loss(*given)
        if scale is not None:
            (scale * total).backward()
    if scale is None:
        total.backward()


def found(folder, expect, loss, given, scale=None, **options):
    """What the guard makes of one step: the objective, or None if it cannot tell."""
    recorder = Recorder(folder, expect=expect, **options)
    try:
        run(recorder, loss, given, scale=scale, logged=False)
    except WrongObjective as error:
        return f"{error.found}, yet stopped" if error.found == expect else error.found
    return expect if recorder.checked_step == 0 else None


@pytest.mark.parametrize("regime", REGIMES + FAULTS)
@pytest.mark.parametrize("expect", ["sum", "mean"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, *SIXTEEN_BITS], ids=str)
@pytest.mark.parametrize("scale", [None, 65536 / 3], ids=["probed", "scaled"])
def test_each_objective_is_named(tmp_path, regime, expect, dtype, scale):
    given = arguments(*batch(dtype=dtype))
    assert found(tmp_path, expect, Loss(regime), given, scale) == regime


@pytest.mark.parametrize("regime", ["mean", "legacy", "mean-broadcast", "detached-heads"])
@pytest.mark.parametrize("dtype", SIXTEEN_BITS, ids=str)
def test_at_the_real_number_of_terms(tmp_path, regime, dtype):
    given = arguments(*batch(2655, 48, dtype))
    with torch.autocast("cpu", dtype):
        values = [Loss(name)(*given)[0].item() for name in ("mean", "legacy")]
    assert values[0] == pytest.approx(values[1], rel=2e-3)
    assert found(tmp_path, "mean", Loss(regime), given, scale=65536) == regime


@given(
    st.sampled_from(REGIMES + FAULTS),
    st.sampled_from([torch.float32, *SIXTEEN_BITS]),
    st.integers(4, 40),
    st.integers(1, 70),
    st.sampled_from([0, 0.8, -30]),
    st.sampled_from([0, 1e-4, 0.06, 5]),
    st.booleans(),
    st.sampled_from([None, 0, 1]),
    st.integers(0, 1000),
)
def test_no_batch_stops_a_right_loss_or_confirms_a_wrong_one(
    regime, dtype, terms, size, centre, spread, narrow_loss, learnt, seed
):
    heads, target = batch(terms, size, dtype, centre, spread, seed)
    if learnt is not None:  # late in training, the heads are near the mean or near their targets
        near = centre + learnt * (target - centre) + 0.1 * spread * heads.detach()
        heads = near.to(dtype).requires_grad_()
    for name in (regime, "mean"):
        recorder, loss = Recorder("unused", expect="mean"), Loss(name)
        stopped = False
        try:
            autocast = torch.autocast("cpu", enabled=not narrow_loss)
            with recorder.step(loss, 0, logged=False), autocast:
                loss(*arguments(heads, target.to(dtype) if narrow_loss else target))
        except WrongObjective:
            stopped = True
        assert not stopped if name == "mean" else recorder.checked_step is None


def test_the_error_says_what_was_found(tmp_path):
    predictions, outputs, target = arguments(*batch())
    given = predictions[:, None], outputs, target[:, None]
    with pytest.raises(WrongObjective) as raised:
        run(Recorder(tmp_path, expect="sum"), Loss("legacy"), given, step=7)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.expected, error.found, error.step) == ("sum", "legacy", 7)
    assert str(error) == (
        "Expected the objective sum, but found legacy at step 7. Every head is broadcast against "
        "all targets of the batch, the root is counted, and the errors are averaged. The target "
        "has shape [32, 1], the predictions [32, 1] and the heads [32]."
    )


@pytest.mark.parametrize("key", ["GO:3", "GO:0"])
def test_one_head_that_the_model_detached(tmp_path, key):
    _, outputs, target = arguments(*batch())
    heads = outputs["linear_outputs"]
    heads[key] = heads[key].detach()
    with pytest.raises(WrongObjective, match=f"reaches 1 of the 6 heads, such as {key}"):
        run(Recorder(tmp_path, expect="sum"), Loss("sum"), (heads["GO:0"], outputs, target))


def test_a_trainer_that_backpropagates_only_the_primary_loss(tmp_path):
    loss = Loss("sum")
    with (
        pytest.raises(WrongObjective, match="detached-heads"),
        Recorder(tmp_path, expect="sum").step(loss, 0),
    ):
        loss(*arguments(*batch()))[1]["primary_loss"].backward()


def test_a_right_value_with_a_broadcast_gradient(tmp_path):
    class Disguised(Loss):
        def forward(self, *given):
            right, wrong = Loss("mean")(*given)[0], Loss("legacy")(*given)[0]
            return wrong + (right - wrong).detach(), {}

    assert found(tmp_path, "mean", Disguised(""), arguments(*batch())) == "unknown"


def test_a_primary_broadcast_beside_an_unknown_auxiliary_loss(tmp_path):
    loss = Loss("")
    loss.forward = lambda root, outputs, y: (
        broadcast(root, y) + paired(outputs["linear_outputs"]["GO:1"], y),
        {},
    )
    assert found(tmp_path, "sum", loss, arguments(*batch())) == "primary-broadcast"


def test_where_alpha_comes_from(tmp_path):
    def guard(loss, **options):
        return found(tmp_path, "sum", loss, arguments(*batch()), **options)

    class WithParts(Loss):
        def forward(self, *given):
            total, parts = super().forward(*given)
            return total, parts | {"weighted_auxiliary_loss": 0.5 * parts["auxiliary_loss"]}

    assert guard(DCellLoss(0.5, aux_reduction="sum")) == "sum"
    assert guard(WithParts("sum", 0.5)) == "sum"
    assert guard(Loss("sum", 0.5), alpha=0.5) == "sum"
    assert guard(Loss("sum", 0.5)) == "unknown"
    assert guard(DCellLoss(0.5, aux_reduction="sum"), alpha=0.3) == "unknown"
    assert guard(DCellLoss(0, aux_reduction="sum")) == "root-only"
    assert guard(DCellLoss(use_auxiliary_losses=False, aux_reduction="sum")) == "root-only"


def test_a_root_without_error_is_no_detached_head(tmp_path):
    heads, _ = batch()
    assert found(tmp_path, "sum", Loss("sum"), arguments(heads, heads[0].detach())) is None


def test_with_one_auxiliary_head_sum_is_mean(tmp_path):
    assert found(tmp_path, "sum", Loss("mean"), arguments(*batch(2))) == "sum"


@pytest.mark.parametrize("link", [lambda root: root, torch.clone, lambda root: 2 * root])
def test_heads_that_are_made_of_each_other(tmp_path, link):
    root, outputs, target = arguments(*batch())
    outputs["linear_outputs"]["GO:2"] = link(root)
    assert found(tmp_path, "sum", Loss("sum"), (root, outputs, target), scale=1) == "sum"


@pytest.mark.parametrize("regime", ["sum", "legacy"])
@pytest.mark.parametrize("alias", [lambda root: root, lambda root: root[:], torch.clone])
def test_models_without_a_root_key(tmp_path, regime, alias):
    root, outputs, target = arguments(*batch())
    heads = dict(reversed(outputs["linear_outputs"].items())) | {"GO:ROOT": alias(root)}
    given = heads["GO:ROOT"][:, None], {"linear_outputs": heads}, target[:, None]
    with pytest.raises(WrongObjective, match=f"found {regime} "):
        run(Recorder(tmp_path, expect="mean"), Loss(regime), given)
    assert read_step(next(tmp_path.rglob("*.parquet"))).names[0] == "GO:0"


@pytest.mark.parametrize("regime", ["mean", "mean-broadcast"])
@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"size": 1}, 1),
        ({"spread": 0, "centre": 0.7}, 1),
        ({"centre": torch.nan}, 1),
        ({"dtype": torch.float16}, 2.0**30),
        ({"dtype": torch.float16}, 2.0**-20),
        ({}, 0),
    ],
    ids=["one sample", "constant", "NaN", "overflow", "underflow", "weighed by zero"],
)
def test_a_batch_that_cannot_tell_leaves_the_check_to_the_next(tmp_path, regime, options, scale):
    recorder, loss = Recorder(tmp_path, expect="mean"), Loss(regime)
    wrong = regime != "mean"
    by_value_alone = wrong and scale != 1
    if by_value_alone:  # the value may still speak, but it may never confirm
        assert found(tmp_path, "mean", loss, arguments(*batch(**options)), scale) in (None, regime)
        return
    run(recorder, loss, arguments(*batch(**options)), 0, scale, logged=False)
    assert recorder.checked_step is None
    with pytest.raises(WrongObjective, match=regime) if wrong else nullcontext():
        run(recorder, loss, arguments(*batch()), 1, logged=False)
    assert recorder.checked_step == (None if wrong else 1)


def test_one_sample_still_tells_sum_from_mean(tmp_path):
    assert found(tmp_path, "sum", Loss("mean"), arguments(*batch(size=1))) == "mean"


@pytest.mark.parametrize("steps", [2, 30])
def test_a_run_in_which_no_batch_can_tell_gets_one_warning(tmp_path, steps):
    def train():
        with Recorder(tmp_path, expect="mean") as recorder:
            for step in range(steps):
                run(recorder, Loss("mean"), arguments(*batch(size=1)), step)

    with pytest.warns(RuntimeWarning, match="could not check.*one sample") as warned:
        train()
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda loss, given: None, "the loss was not called"),
        (lambda loss, given: loss(given[0], given[2]), "not called with"),
        (lambda loss, given: torch.no_grad()(loss)(*given), "no gradient came back"),
    ],
)
def test_a_guard_that_cannot_see_the_loss_warns_and_then_stops(tmp_path, call, cause):
    recorder, loss = Recorder(tmp_path, expect="sum"), Loss("sum")
    loss.forward = lambda *given: Loss("sum")(*given) if len(given) == 3 else paired(*given)

    def train(steps):
        for step in steps:
            with recorder.step(loss, step, logged=False):
                call(loss, arguments(*batch()))

    with pytest.warns(RuntimeWarning, match=cause):
        train([0])
    with pytest.raises(WrongObjective, match=cause) as raised:
        train(range(1, 20))
    assert (raised.value.found, raised.value.step) == ("unchecked", 9)


@pytest.mark.parametrize("trouble", [None, "full", "unwritable"])
def test_each_recorded_step_is_checked_even_when_nothing_can_be_saved(tmp_path, trouble):
    if trouble == "unwritable":
        (tmp_path / "dcell-captures").touch()
    recorder = Recorder(tmp_path, expect="sum", max_bytes=0 if trouble == "full" else 10**6)

    def train():
        for step in range(20):
            run(recorder, Loss("sum" if step < 4 else "mean"), arguments(*batch()), step)

    stops_saving = pytest.warns(RuntimeWarning, match="stopped rec") if trouble else nullcontext()
    with stops_saving, pytest.raises(WrongObjective, match="found mean at step 7"):
        train()
    assert len(list(tmp_path.rglob("*.parquet"))) == (0 if trouble else 4)


@pytest.mark.parametrize("regime", REGIMES + FAULTS)
@pytest.mark.parametrize("weight", [0.3, 0.5])
def test_without_an_expectation_only_a_broadcast_warns_and_only_once(tmp_path, regime, weight):
    recorder = Recorder(tmp_path)
    broadcasts = regime == "legacy" or "broadcast" in regime
    with pytest.warns(RuntimeWarning, match="broadcasts") if broadcasts else nullcontext() as seen:
        for step in range(4):
            run(recorder, Loss(regime, weight), arguments(*batch()), step)
    assert len(seen or ()) == broadcasts
    assert len(list(tmp_path.rglob("*.parquet"))) == 3


@pytest.mark.parametrize("scale", [None, 3.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_gradients_and_random_numbers_are_untouched(tmp_path, scale, dtype):
    (guarded, target), (plain, _) = batch(dtype=dtype), batch(dtype=dtype)
    random_state, recorder = torch.get_rng_state(), Recorder(tmp_path, expect="sum")
    run(recorder, Loss("sum"), arguments(guarded, target), scale=scale)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        total = Loss("sum")(*arguments(plain, target))[0]
    ((scale or 1) * total).backward()
    assert recorder.checked_step == 0
    assert guarded.grad.equal(plain.grad)
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize("options", [{"expect": "legacy"}, {"alpha": 0}, {"alpha": torch.nan}])
def test_a_wrong_argument_is_refused_at_once(tmp_path, options):
    with pytest.raises(ValueError, match="must be"):
        Recorder(tmp_path, **options)


def test_a_step_that_is_compiled_as_a_whole(tmp_path):
    recorder, loss = Recorder(tmp_path, expect="sum"), Loss("sum")
    compiled = torch.compile(lambda heads, y: loss(*arguments(heads * 2, y)), backend="aot_eager")
    for step in range(5):  # the loss is hooked on the first and the last
        with recorder.step(loss, step, logged=step == 4):
            compiled(*batch())[0].backward()
    assert recorder.checked_step == 4
