import os
import pty
import re
import select
import signal
import subprocess
import sys

from sqsjobs import dispatch_many
from tests.support.app import Scripted


def test_the_table_is_redrawn_in_place_through_an_outage_until_ctrl_c(site):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "sqsjobs", "status", "--watch"]
    process = subprocess.Popen(command, stdout=theirs, stderr=theirs)
    for end in (process.wait, process.kill, lambda: os.close(ours), lambda: os.close(theirs)):
        site.callback(end)
    shown = bytearray()

    def screen():
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 4096))
        last = re.split(r"\x1b\[(?:1;1)?H", shown.decode())[-1]
        return " ".join(re.sub(r"\x1b\[[\d;?]*\w", "", last).split())

    heading = "QUEUE WAITING RUNNING DELAYED FAILED STATE"
    site.until(lambda: screen() == f"{heading} default 0 0 0 0")
    site.sqs.configure(down=True)
    site.until(lambda: "Trying again" in screen())
    site.sqs.configure(down=False)
    dispatch_many([Scripted()] * 3)
    site.until(lambda: screen() == f"{heading} default 3 0 0 0")
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 0 and screen() == f"{heading} default 3 0 0 0"
