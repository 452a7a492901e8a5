"""Runs metafs_media, and the FFmpeg programs that make its inputs and judge its results."""

import functools
import json
import os
import subprocess

TOOL = os.path.abspath(os.environ["METAFS_MEDIA"])
SEEK_TO = os.path.abspath(os.environ["SEEK_TO"])


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout


def ffmpeg(*arguments):
    return output_of("ffmpeg", "-nostdin", "-v", "error", *arguments)


def media(*arguments, **options):
    return subprocess.run(
        [TOOL, *arguments], check=False, capture_output=True, text=True, timeout=60, **options
    )


def assert_refused(result, words, status=1):
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr
    assert result.stderr.removesuffix("Try 'metafs_media --help'.\n").count("\n") == 1


def tracks(path):
    return json.loads(output_of(TOOL, "tracks", path, "--json"))


@functools.cache
def probe(path):
    """The file's streams, each with its packets."""
    found = json.loads(
        output_of("ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_packets", path)
    )
    for stream in found["streams"]:
        stream["id"] = int(stream["id"], 16)
        stream["packets"] = [p for p in found["packets"] if p["stream_index"] == stream["index"]]
    return found["streams"]


def frames(path):
    """The checksums of each stream's decoded frames."""
    text = ffmpeg("-i", path, *"-map 0:v -map 0:a? -fps_mode passthrough -f framemd5 -".split())
    found = {}
    for fields in (line.split(",") for line in text.splitlines() if not line.startswith("#")):
        found.setdefault(fields[0], []).append(fields[5])
    assert found
    return found
