"""Check that faultlens, installed outside the checkout from a wheel and from a git URL, is whole and works.

Each goes into a new environment that borrows this one's dependencies, to save downloading torch again.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("core", "dashboard", "pages", "assets")
OWN_FILES = ("__init__.py", "__main__.py", "py.typed")
OPEN_THE_DASHBOARD = """
import faultlens.dashboard.app as app, sys
from streamlit.testing.v1 import AppTest
assert app.__file__.startswith(sys.prefix), app.__file__
page = AppTest.from_file(app.__file__, default_timeout=120).run()
assert page.title and page.sidebar.selectbox and not page.exception, page.exception
"""


def run(*command: str | Path, cwd: Path) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_files(wheel: Path) -> None:
    tracked = run("git", "ls-files", *PACKAGES, cwd=ROOT).splitlines()
    expected = {f"faultlens/{name}" for name in (*tracked, *OWN_FILES)}
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    if shipped != expected:
        sys.exit(f"The wheel lacks {sorted(expected - shipped)}, and should not hold {sorted(shipped - expected)}.")


def check_install(source: str, folder: Path) -> None:
    venv.create(folder)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", source, cwd=folder)
    own = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))", cwd=folder).strip()
    Path(own, "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    home = f"FAULTLENS_HOME={folder / 'workspace'}"
    result = json.loads(
        run("env", home, folder / "bin" / "faultlens", "generate", "--limit", "20", "--json", cwd=folder)
    )
    if not result["cases"]:
        sys.exit(f"Installed from {source}, faultlens found no failures.")
    run("env", home, python, "-c", OPEN_THE_DASHBOARD, cwd=folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        run(sys.executable, "-m", "build", "--quiet", "--outdir", scratch, ROOT, cwd=scratch)
        (built,) = scratch.glob("*.whl")
        check_files(built)
        check_install(str(built), scratch / "from-wheel")
        # As on Windows, where the links in faultlens/ come out as plain files.
        os.environ |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.symlinks", "GIT_CONFIG_VALUE_0": "false"}
        check_install(f"git+{ROOT.as_uri()}", scratch / "from-git")
    print("The wheel and the git URL both install and work.")
