import pytest

from support.bundles import make_bundle


@pytest.fixture(scope="session")
def flashed_template(host, tmp_path_factory):
    """A folder with the colour classifier's `bundle` and a `board` flashed with it. Copy the board before use."""
    root = tmp_path_factory.mktemp("template")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        host("flash", make_bundle(root / "bundle"), "--port", "sim:board")
    return root
