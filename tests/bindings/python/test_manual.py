import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_each_whole_program_in_the_manual_runs():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    programs = [block for block in blocks if "import backplane" in block]
    assert programs
    for program in programs:
        subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
