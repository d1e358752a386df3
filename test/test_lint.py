"""The check that folders include only downward."""

import pytest

from lint import misplaced_includes


@pytest.mark.parametrize(
    ("header", "allowed"),
    [
        ("copy/x.h", True),
        ("log/x.h", True),
        ("catalog/pg_type.h", True),
        ("decode/x.h", False),
        ("api/x.h", False),
        ("x.h", False),
    ],
)
def test_includes_from_the_copy_folder(tmp_path, header, allowed):
    for folder in ("api", "copy", "decode", "log"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.h").touch()
    (tmp_path / "copy/x.c").write_text(f'#include "{header}"\n')
    assert len(list(misplaced_includes(tmp_path))) == (0 if allowed else 1)
