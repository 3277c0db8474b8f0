"""Five renditions through three SIGTERMs and a SIGKILL, with the short steps on Lambda.

The probe and every rendition are delivered twice.
"""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.support import python
from tests.support.site import is_alive
from tests.workloads.conftest import FULL, TIMEOUT_S, open_example, ready_worker, skip_leases

SEGMENTS, SEGMENT_TAKES = (60, 1) if FULL else (5, 0)
HEIGHTS = 240, 360, 480, 720, 1080


def install_ffmpeg(site):
    (tools := site.folder / "bin").mkdir()
    shutil.copy(Path(__file__).with_name("fake_ffmpeg.sh"), tools / "ffmpeg")
    (tools / "ffprobe").write_text(f"#!/bin/sh\necho {SEGMENTS * 10 - 0.5}\n")
    for tool in tools.iterdir():
        tool.chmod(0o755)
    (site.folder / "encoders").touch()
    site.set(PATH=f"{tools}:{os.environ['PATH']}", SEGMENT_TAKES=SEGMENT_TAKES)


@pytest.mark.timeout(TIMEOUT_S * 2)
def test_encoding_survives_deploys_and_a_dead_host(stored_site):
    site = stored_site
    open_example(site, "video")
    install_ffmpeg(site)
    site.provision("encode")
    function = site.function().keep_polling()
    site.sqs.configure(duplicate_rate=1)
    python.run("publish.py", "film.mov")
    site.until(lambda: site.sqs.size("encode") == 2 * len(HEIGHTS), TIMEOUT_S)
    site.sqs.configure(duplicate_rate=0)  # or every wait of a second copy would double it

    def runs(what):
        lines = map(str.split, (site.folder / "encoders").read_text().split("\n")[:-1])
        return [(name, int(pid)) for kind, name, pid in lines if kind == what]

    def let_end(segments):
        for segment in range(segments):
            (site.folder / f"gate-{segment}").touch()

    def encoding(segment):
        pids = [pid for name, pid in runs("start") if name.endswith(f"-{segment}")]
        return len(alive := list(filter(is_alive, pids))) == len(HEIGHTS) and alive

    def start():
        return ready_worker(site, "--queue", "encode", "--concurrency", 6, "--grace", 2)

    worker, _ = start()
    for number, blow in enumerate(["deploy", "deploy past the grace", "dead host", "deploy"]):
        segment = number * SEGMENTS // 5
        let_end(segment)
        encoders = site.until(lambda segment=segment: encoding(segment), TIMEOUT_S)
        successor, is_ready = start()
        site.until(is_ready, TIMEOUT_S)  # so that it would take a job that was let go too soon
        if blow == "dead host":
            worker.kill()
            site.until(lambda encoders=encoders: not any(map(is_alive, encoders)))
            skip_leases(site)
        else:
            worker.signal()
            if blow == "deploy":
                site.until(lambda worker=worker: "Stopping" in worker.output)
                let_end(segment + 1)
            assert worker.wait() == 0
            assert not any(map(is_alive, encoders))
        worker = successor
    let_end(SEGMENTS)
    site.until(lambda: "film.mov is ready." in function.log.read_text(), TIMEOUT_S)
    site.drained("default", "encode")

    starts = Counter(name for name, _ in runs("start"))
    assert set(starts) == {f"{height}-{n}" for height in HEIGHTS for n in range(SEGMENTS)}
    redone = Counter(name.split("-")[0] for name in (starts - Counter(set(starts))).elements())
    print(f"\nSegments redone, of {SEGMENTS} for each height: {dict(redone)}")
    assert max(redone.values()) <= 4 and not runs("overlap")
    packaged = [name for name, _ in runs("end") if name.endswith(".mp4")]
    assert packaged == [f"{height}.mp4" for height in HEIGHTS]
    assert not site.failures() and not site.failures("encode-failed")
    assert not any(is_alive(pid) for _, pid in runs("start"))
