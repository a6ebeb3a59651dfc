from datasets_build.utils.equality_cache import EqualityCache


def test_equal_unhashable_keys_share_the_first_value():
    cache = EqualityCache()
    values = iter(["first", "second", "unused"])
    keys = [[1, 2], [2, 1], [1, 2], [2, 1]]
    assert [cache.get_or_compute(key, lambda: next(values)) for key in keys] == ["first", "second", "first", "second"]
    assert list(values) == ["unused"]
