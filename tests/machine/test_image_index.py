"""The seller's list of the images that it may remove."""

from pathlib import Path

import pytest

from gpumarket.machine.images import Images


async def test_a_write_that_is_cut_short_forgets_no_image(tmp_path, monkeypatch):
    """One that is forgotten would stay on the disk for ever."""

    def cut_short(path, *_, **__):
        real_open(path, "w").close()
        raise OSError(28, "No space left on device")

    (index := tmp_path / "images.json").write_text('["one", "two"]')
    real_open = Path.open
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(
            Path,
            "open",
            lambda path, mode="r", **how: (cut_short if "w" in mode else real_open)(path, mode, **how),
        )
        await Images(index, 1).note_use("job", "one")
    assert index.read_text() == '["one", "two"]'
