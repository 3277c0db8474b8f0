"""Build the Lambda package: sqsjobs, your code, and the Linux wheels that they need.

    python infra/package.py myapp -r requirements.txt

It is built for the version of Python that runs this script, and needs only pip.
"""

import argparse
import compileall
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from py_compile import PycInvalidationMode

PROJECT = Path(__file__).resolve().parents[1]
RUNTIME = "python{}.{}".format(*sys.version_info)
GLIBC = 26 if RUNTIME == "python3.11" else 34  # Amazon Linux 2, and 2023
MACHINES = {"x86_64": "x86_64", "arm64": "aarch64"}
MOST_UNZIPPED = 250 * 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("code", nargs="+", type=module, help="your modules and packages")
    parser.add_argument("-r", "--requirements", metavar="FILE", help="what they need")
    parser.add_argument("--extras", help="those of sqsjobs, such as django,encryption")
    parser.add_argument("--arch", choices=MACHINES, default="x86_64")
    parser.add_argument("-o", "--output", type=Path, default=PROJECT / "build" / "lambda.zip")
    given = parser.parse_args()

    wanted = [f"{PROJECT}[{given.extras}]" if given.extras else str(PROJECT)]
    wanted += ["-r", given.requirements] if given.requirements else []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        install(wanted, MACHINES[given.arch], folder)
        for path in given.code:
            add(path, folder)
        # Lambda cannot write bytecode, so without this every cold start would compile it anew.
        # It is validated by hash, since the zip file keeps no dates.
        by_hash = PycInvalidationMode.CHECKED_HASH
        compileall.compile_dir(folder, ddir="/var/task", quiet=2, invalidation_mode=by_hash)
        archive(folder, given.output)
    size = given.output.stat().st_size / 2**20
    print(f"Built {given.output} ({size:.0f} MiB) for {RUNTIME} on {given.arch}.")


def module(text: str) -> Path:
    path = Path(text).resolve()
    if not path.exists():
        raise argparse.ArgumentTypeError(f"there is no file or folder {text}")
    if path.is_dir() and (path == Path.cwd() or not path.name.isidentifier()):
        raise argparse.ArgumentTypeError(
            f"{text} is no package; name the modules and packages in it"
        )
    return path


def install(wanted: list[str], machine: str, folder: Path) -> None:
    systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(GLIBC, 16, -1))]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    command += [f"--platform={system}_{machine}" for system in systems]
    if subprocess.run([*command, "--only-binary=:all:", f"--target={folder}", *wanted]).returncode:
        sys.exit(f"pip failed. Each requirement needs a wheel for {RUNTIME} on Linux {machine}.")
    shutil.rmtree(folder / "bin", ignore_errors=True)  # scripts for this machine's Python


def add(path: Path, folder: Path) -> None:
    if (folder / path.name).exists():
        sys.exit(f"The package already has a {path.name}. Rename yours, or name it only once.")
    if path.is_dir():  # hidden files stay behind: .env and .git hold secrets
        shutil.copytree(
            path, folder / path.name, ignore=shutil.ignore_patterns(".*", "__pycache__")
        )
    else:
        shutil.copy(path, folder)


def archive(folder: Path, output: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if (size := sum(path.stat().st_size for path in files)) > MOST_UNZIPPED:
        sys.exit(f"That is {size / 2**20:.0f} MiB unzipped, and Lambda takes 250. Use containers.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(output, "w") as package:
        for path in files:
            # With no date, unchanged code gives the same file, and so no deploy.
            entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            entry.external_attr = 0o100755 << 16  # Lambda runs it as another user
            package.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
