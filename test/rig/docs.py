"""The examples of the documentation, for tests to run."""

import re
import textwrap

from .cache import CHECKOUT


def examples(page: str, heading: str, language: str) -> list[str]:
    """The blocks in one language under a heading of a page in docs/."""
    text = (CHECKOUT / "docs" / page).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    return [textwrap.dedent(block) for block in blocks]
