import gc
import sys

from gpumarket.daemon.garbage import sparing


def is_full_collection_allowed():
    gc.collect(1)
    return gc.get_threshold()[2] < 1000


def test_a_full_collection_waits_for_growth_that_the_book_does_not_explain():
    before, book = gc.get_threshold(), []
    with sparing(book):
        assert not is_full_collection_allowed()
        grown = [object() for _ in range(sys.getallocatedblocks() * 2 // 3)]
        assert is_full_collection_allowed()
        book += [None] * (len(grown) // 56)
        assert not is_full_collection_allowed()
    assert gc.get_threshold() == before
