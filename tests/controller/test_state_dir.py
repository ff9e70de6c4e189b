"""Finding the state directory in a config file that is not validated."""

import pytest

from levee.errors import LeveeError
from levee.state_dir import StateDir


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('state_dir =\xa0"state"', "NO-BREAK SPACE"),
        ("state_dir = \u201cstate\u201d", "LEFT DOUBLE QUOTATION MARK"),
        ("state_dir = \xe9tat", "write each line as"),
        ("state_dir =", "write each line as"),
    ],
)
def test_a_pasted_character_is_named(tmp_path, line, cause):
    (file := tmp_path / "levee.toml").write_text(f"# caf\xe9\r\n{line}\r\n", "utf-8")
    with pytest.raises(LeveeError, match=f"line 2.*{cause}"):
        StateDir.find(file)
