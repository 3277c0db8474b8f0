import math
import subprocess
from datetime import timedelta
from pathlib import Path

from sqsjobs import Job, current_job
from sqsjobs.middleware import WithoutOverlapping

HEIGHTS = (240, 360, 480, 720, 1080)
SEGMENT_SECONDS = 10  # of video: short enough to encode within Spot's two minutes of notice


class VideoJob(Job):
    source: Path  # absolute, on a volume that every worker and function mounts

    tries = 2

    @property
    def folder(self) -> Path:
        return self.source.with_name(f"{self.source.name}.out")

    @property
    def segments(self) -> int:
        return math.ceil(float((self.folder / "seconds").read_text()) / SEGMENT_SECONDS)

    def ffmpeg(self, *arguments: object) -> None:
        command = ["ffmpeg", "-nostdin", "-y", "-v", "error", *map(str, arguments)]
        subprocess.run(command, cwd=self.folder, check=True)


class Probe(VideoJob):
    def handle(self) -> None:
        query = ["-v", "error", "-show_entries", "format=duration", "-of", "csv=p=0"]
        seconds = subprocess.check_output(["ffprobe", *query, self.source])
        self.folder.mkdir(exist_ok=True)
        (self.folder / "seconds").write_bytes(seconds)


class Encode(VideoJob):
    height: int

    queue = "encode"
    timeout = timedelta(hours=3)

    def middleware(self):
        return [WithoutOverlapping(f"{self.height}:{self.source}")]  # SQS may deliver it twice

    def handle(self) -> None:
        job = current_job()
        for segment in range(job.checkpoint or 0, self.segments):
            if job.stopping or job.batch.cancelled:
                self.release()
            cut = "-ss", segment * SEGMENT_SECONDS, "-t", SEGMENT_SECONDS, "-i", self.source
            scale = "-vf", f"scale=-2:{self.height}", "-c:v", "libx264", "-c:a", "aac"
            self.ffmpeg(*cut, *scale, f"{self.height}-{segment}.ts")
            job.save(segment + 1)


class Package(VideoJob):
    def handle(self) -> None:
        for height in HEIGHTS:
            parts = "".join(f"file {height}-{segment}.ts\n" for segment in range(self.segments))
            (self.folder / "parts").write_text(parts)
            self.ffmpeg("-f", "concat", "-i", "parts", "-c", "copy", f"{height}.mp4")


class Notify(VideoJob):
    text: str

    def handle(self) -> None:
        print(f"{self.source.name} {self.text}.")
