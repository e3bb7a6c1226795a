import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dcell_audit.core.curves import thin


@given(st.lists(st.floats(), min_size=1, max_size=300), st.integers(1, 20))
def test_thinning_keeps_the_extremes_and_a_sign_of_what_is_not_finite(numbers, buckets):
    values = np.array(numbers)
    kept = values[thin(values, buckets)]
    finite = values[np.isfinite(values)]
    assert len(kept) <= 3 * buckets + 2
    assert np.isfinite(kept).all() == np.isfinite(values).all()
    assert not len(finite) or {finite.min(), finite.max()} <= set(kept)
