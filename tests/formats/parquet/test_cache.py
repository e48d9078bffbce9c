from xloader.formats.parquet.cache import SizedCache


def test_a_value_that_grows_evicts_the_oldest():
    cache = SizedCache(10_000, len)
    for key in "abc":
        cache.put(key, bytearray(2000))
    cache.grow("c", bytearray(4000))
    assert [key for key in "abc" if cache.find(key)] == ["b", "c"]
    weight = cache.weight
    cache.grow("a", bytearray(4000))
    assert cache.weight == weight <= cache.capacity
