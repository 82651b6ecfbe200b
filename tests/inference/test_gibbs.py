import jax
import jax.numpy as jnp
import pytest

from preshape.inference import Repeat, Schedule


def increment(key, state, context):
    return state + 1, {"diverging": state == 0, "acceptance": state / 4}


@pytest.mark.parametrize("block", [Repeat(increment, 4), Schedule((increment,) * 4)])
def test_repeated_block_keeps_flags_and_averages_rates(block):
    state, info = block(jax.random.key(0), jnp.array(0), None)
    assert state == 4 and info["acceptance"] == 0.375
    assert info["diverging"].dtype == bool and info["diverging"]
