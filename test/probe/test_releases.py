import pytest

from attnscope.torch_api.releases import RELEASES, release_of


@pytest.mark.parametrize(
    ("version", "row"),
    [("2.5.1+cu121", (2, 5)), ("2.6.0.dev20241112", (2, 6)), ("2.10.0a0+git1234", (2, 6))],
)
def test_a_version_gets_the_latest_row_that_is_not_newer(version, row):
    assert release_of(version).version == row


def test_an_older_release_has_no_row():
    assert release_of("2.4.1") is None


def test_the_rows_are_in_order():
    versions = [each.version for each in RELEASES]
    assert versions == sorted(set(versions))
