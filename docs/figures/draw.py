"""Draw the tutorials' figures by running their code: python docs/figures/draw.py [PAGE...]. It needs scanpy."""

import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

FIGURE_DIRECTORY = Path(__file__).resolve().parent

for page in map(Path, sys.argv[1:] or sorted(FIGURE_DIRECTORY.parent.glob("tutorial-*.md"))):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        exec(compile(code, page.name, "exec"), {})
        for figure in Path().glob("*.png"):
            shutil.copy(figure, FIGURE_DIRECTORY)
