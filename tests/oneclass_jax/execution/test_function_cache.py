import weakref

from oneclass_jax.execution.programs import get_cached_function


def build_function(setting):
    return lambda: setting


def test_cached_function_is_shared_per_width_and_evicted():
    reference = weakref.ref(get_cached_function(build_function, "a", n_columns=3))
    assert get_cached_function(build_function, "a", n_columns=3) is reference()
    assert get_cached_function(build_function, "b", n_columns=3)() == "b"
    for n_columns in range(4, 100):
        get_cached_function(build_function, "a", n_columns=n_columns)
    assert reference() is None
