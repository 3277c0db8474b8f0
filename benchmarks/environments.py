"""Each library gets an environment of its own, so that none pays for another's imports."""

import compileall
import subprocess
import sys
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent

# The first of each list is the one whose version is reported.
PACKAGES = {
    "sqsjobs": ["sqsjobs"],
    "celery": ["celery", "celery[sqs]", "pycurl", "gevent"],
    "dramatiq": ["dramatiq", "dramatiq-sqs"],
    "taskiq": ["taskiq", "taskiq-aio-sqs", "uvloop"],
    "sqs-workers": ["sqs-workers", "typing_extensions"],
    "powertools": ["aws-lambda-powertools", "pydantic", "boto3"],
}


@cache
def python(library):
    folder = HERE / ".envs" / library
    interpreter = folder / "bin/python"
    if not (folder / "installed").exists():
        wanted = PACKAGES[library]
        if library == "sqsjobs":
            wanted = ["-e", f"{HERE.parent}[dashboard,encryption,postgres,redis]"]
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        pip = [sys.executable, "-m", "pip", "--python", interpreter]
        subprocess.run([*pip, "install", "-qq", *wanted], check=True)
        (folder / "installed").touch()
    for source in (HERE / "contenders", HERE.parent / "sqsjobs"):  # as pip did for the rest
        compileall.compile_dir(source, quiet=1)
    return str(interpreter)


def version(library):
    code = f"from importlib.metadata import version; print(version({PACKAGES[library][0]!r}))"
    return subprocess.check_output([python(library), "-c", code], text=True).strip()
