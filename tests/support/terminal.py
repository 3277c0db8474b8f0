"""A second terminal: processes that have no endpoint variable, and still cannot reach AWS.

There are two guards. An AWS config file makes a closed loopback port boto3's default endpoint, and
`loopback_only` refuses every other host.
"""

import os
import subprocess
import sys

from tests.support.site import ROOT

NOT_DEV = "http://127.0.0.1:9"


def write_aws_config(folder):
    path = folder / "aws-config"
    sections = [f"[{name}]\nendpoint_url = {NOT_DEV}\n" for name in ("default", "profile live")]
    path.write_text("".join(sections))
    return str(path)


def python_in_second_terminal(folder, *arguments, check=True, **variables):
    environment = {
        name: value
        for name, value in os.environ.items()
        # A proxy on loopback would carry a request past the guard.
        if not name.startswith(("SQSJOBS_", "AWS_ENDPOINT")) and "proxy" not in name.lower()
    }
    environment["AWS_CONFIG_FILE"] = write_aws_config(folder)
    environment["PYTHONPATH"] = f"{ROOT / 'tests/support/loopback_only'}{os.pathsep}{ROOT}"
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
