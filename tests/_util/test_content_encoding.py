import gzip
import random

import pytest
import zstandard

from hango_eval._util.content_encoding import decompressed


@pytest.mark.parametrize("size", [5, 5_000, 500_000])
def test_zstandard_is_read_whole_in_several_frames_or_left_open(size):
    text = random.Random(size).randbytes(size).hex().encode()
    writer = zstandard.ZstdCompressor().compressobj()
    left_open = writer.compress(text) + writer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)

    assert decompressed(zstandard.compress(text), "ZSTD") == text
    assert decompressed(zstandard.compress(text) * 2, "zstd") == text * 2
    assert decompressed(left_open, "zstd") == text


def test_gzip_is_read_without_its_trailer():
    assert decompressed(gzip.compress(b"hello")[:-8], "gzip") == b"hello"


@pytest.mark.parametrize("encoding", ["zstd", "gzip", "br"])
def test_a_body_that_is_not_in_its_encoding_is_refused(encoding):
    with pytest.raises(ValueError):
        decompressed(b"plain text, not compressed", encoding)
