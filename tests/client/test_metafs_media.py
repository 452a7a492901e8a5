"""metafs_media on files made by ffmpeg, judged by ffprobe and by ffmpeg's decoders."""

import os
import random
import resource
import struct

import pytest
from media_programs import SEEK_TO, TOOL, assert_refused, ffmpeg, frames, media, output_of, probe, tracks

CREATED = 1577934245  # 2020-01-02T03:04:05Z

# All come from one source: 0 is H.264 with B-frames, 1 is AAC, 2 is MPEG-4, 3 is text.
SOUND_FILM = "-map 0:0 -map 0:1"
LAYOUTS = {
    "index_last": "-map 0:2 -map 0:1 -metadata creation_time=2020-01-02T03:04:05Z",
    "index_first": f"{SOUND_FILM} -movflags faststart",
    "fragmented": f"{SOUND_FILM} -movflags frag_keyframe+empty_moov",
    "segment_index": f"{SOUND_FILM} -movflags frag_keyframe+dash+global_sidx",
    "b_frames": "-map 0:0 -metadata:s rotate=90",
    "negative_offsets": f"{SOUND_FILM} -movflags negative_cts_offsets",
    "several_tracks": "-map 0 -use_stream_ids_as_track_ids 1"
    " -streamid 0:9 -streamid 1:4 -streamid 2:30 -streamid 3:5",
    "iods": f"{SOUND_FILM} -skip_iods 0 -iods_audio_profile 41 -iods_video_profile 21",
    "cut": f"{SOUND_FILM} -output_ts_offset -0.7",
    "vp9_flac": f"{SOUND_FILM} -c:v libvpx-vp9 -cpu-used 8 -g 12 -c:a flac -strict experimental",
    "encrypted": "-map 0:1 -encryption_scheme cenc-aes-ctr"
    f" -encryption_key {'1' * 32} -encryption_kid {'2' * 32}",
}
ORDINARY = [name for name in LAYOUTS if name != "encrypted"]


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    directory = tmp_path_factory.mktemp("films")
    source, text = directory / "source.mp4", directory / "text.srt"
    text.write_text("1\n0:0:0,500 --> 0:0:1,000\nOne\n\n2\n0:0:2,000 --> 0:0:2,500\nTwo\n")
    ffmpeg(
        *"-f lavfi -i testsrc=s=64x48:r=25:d=3 -f lavfi -i sine=r=22050:d=3".split(),
        *("-i", text),
        *"-map 0 -map 1 -map 0 -map 2 -pix_fmt yuv420p -g 12 -c:v:0 libx264 -bf:v:0 2".split(),
        *"-b_strategy 0 -c:v:1 mpeg4 -c:a aac -c:s mov_text".split(),
        source,
    )
    paths = {name: directory / f"{name}.mp4" for name in LAYOUTS}
    outputs = [word for n in LAYOUTS for word in ("-c", "copy", *LAYOUTS[n].split(), paths[n])]
    ffmpeg("-i", source, *outputs)
    assert any(p["pts"] > p["dts"] for p in probe(paths["b_frames"])[0]["packets"])
    return paths


@pytest.mark.parametrize("layout", ORDINARY)
def test_tracks_and_samples_agree_with_ffprobe(films, layout):
    path = films[layout]
    for track, stream in zip(tracks(path)["tracks"], probe(path), strict=True):
        assert track["id"] == stream["id"]
        assert (track["kind"], track["codec"]) == (stream["codec_type"], stream["codec_name"])
        assert f"1/{track['time_scale']}" == stream["time_base"]
        assert track["duration"] == stream["duration_ts"]
        assert track["samples"] == len(stream["packets"])
        assert output_of(TOOL, "samples", path, str(track["id"])).splitlines() == [
            f"{p['pos']} {p['size']} {p['dts']} {int('K' in p['flags'])}" for p in stream["packets"]
        ]


@pytest.mark.parametrize("layout", ORDINARY)
def test_a_copy_decodes_to_the_same_frames(films, layout, tmp_path):
    def summary(path):
        return [(t["id"], t["codec"], t["creation_time"]) for t in tracks(path)["tracks"]]

    copy = tmp_path / "copy.mp4"
    output_of(TOOL, "copy", films[layout], copy)
    assert frames(copy) == frames(films[layout])
    assert summary(copy) == summary(films[layout])
    assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize("layout", ORDINARY)
def test_a_seek_finds_the_key_sample_for_a_time(films, layout):
    stream = probe(films[layout])[0]
    keys = [p for p in stream["packets"] if "K" in p["flags"]]
    times = [key["pts"] + step for key in reversed(keys) for step in (-1, 0, 1)]
    wanted = [([keys[0]] + [k for k in keys if k["pts"] <= time])[-1]["pos"] for time in times]
    assert output_of(SEEK_TO, films[layout], str(stream["id"]), *map(str, times)).split() == wanted


@pytest.mark.parametrize("speed", ["128", "-128x"])
@pytest.mark.parametrize("layout", ORDINARY)
def test_play_reads_every_sample_once(films, layout, speed):
    count = sum(len(stream["packets"]) for stream in probe(films[layout]))
    report = output_of(TOOL, "play", films[layout], "--speed", speed).splitlines()[-1]
    assert report.startswith(f"{count} samples, ")


def test_each_track_has_its_own_times(films, tmp_path):
    data = bytearray(films["index_last"].read_bytes())
    modified_at = data.rindex(b"tkhd") + 12
    struct.pack_into(">I", data, modified_at, struct.unpack_from(">I", data, modified_at)[0] + 60)
    path = tmp_path / "edited.mp4"
    path.write_bytes(data)
    times = [(t["creation_time"], t["modification_time"]) for t in tracks(path)["tracks"]]
    assert times == [(CREATED, CREATED), (CREATED, CREATED + 60)]
    assert "2020-01-02T03:04:05Z 2020-01-02T03:05:05Z" in output_of(TOOL, "tracks", path)
    assert tracks(films["iods"])["tracks"][0]["creation_time"] is None


def test_initial_object_descriptor(films):
    descriptor = bytes.fromhex(tracks(films["iods"])["initial_object_descriptor"])
    assert descriptor[0] == 0x10
    assert list(descriptor[-3:]) == [41, 21, 0xFF]
    assert tracks(films["index_last"])["initial_object_descriptor"] is None


@pytest.mark.parametrize("layout", ["index_first", "index_last", "fragmented", "segment_index"])
def test_truncated_files_are_refused(films, layout, tmp_path):
    data = films[layout].read_bytes()
    path = tmp_path / "cut.mp4"
    for length in (20, data.index(b"mdat") - 4, data.rindex(b"mdat"), len(data) - 1):
        path.write_bytes(data[:length])
        assert_refused(media("copy", path, tmp_path / "out.mp4"), "cut.mp4: the MP4 file is trunc")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("data", [b"", b"\x1aE\xdf\xa3" + bytes(99), b"ffconcat version 1.0\n"])
def test_foreign_files_are_refused(data, tmp_path):
    (tmp_path / "a\n.mp4").write_bytes(data)
    assert_refused(media("tracks", tmp_path / "a\n.mp4"), r"a\x0a.mp4: not an MP4 file")


def test_a_trailer_is_no_damage(films, tmp_path):
    path = tmp_path / "camera.mp4"
    path.write_bytes(films["index_last"].read_bytes() + b"what a camera appends")
    assert tracks(path)["tracks"] == tracks(films["index_last"])["tracks"]


def test_a_damaged_index_gives_a_copy_or_an_error(films, tmp_path):
    seed = int(os.environ.get("SEED", "1"))
    print("seed", seed)
    chance = random.Random(seed)
    path = tmp_path / "damaged.mp4"
    for _ in range(12):
        data = bytearray(films["several_tracks"].read_bytes())
        for at in chance.sample(range(data.rindex(b"moov"), len(data)), 3):
            data[at] = chance.randrange(256)
        path.write_bytes(data)
        result = media("copy", path, tmp_path / "out.mp4")
        assert result.returncode in (0, 1)
        assert all(line.startswith("metafs_media: ") for line in result.stderr.splitlines())


def test_samples_in_another_file_are_refused(films, tmp_path):
    data = bytearray(films["b_frames"].read_bytes())
    location = b"other.mp4\0"
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref", b"url "):
        at = data.rindex(box) - 4
        struct.pack_into(">I", data, at, struct.unpack_from(">I", data, at)[0] + len(location))
    data[at + 8 : at + 12] = bytes(4) + location
    (tmp_path / "reference.mp4").write_bytes(data)
    assert_refused(media("tracks", tmp_path / "reference.mp4"), "other files")


def test_names_are_paths_and_never_protocols(films, tmp_path):
    assert media("copy", films["iods"], "pipe:1", cwd=tmp_path).returncode == 0
    assert media("copy", "pipe:1", "Alien: 3.mkv", cwd=tmp_path).returncode == 0
    assert len(tracks(tmp_path / "Alien: 3.mkv")["tracks"]) == 2
    assert_refused(media("tracks", f"file:{films['iods']}"), "No such file")


def test_only_regular_files_are_opened_or_replaced(films, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path in (tmp_path / "fifo", tmp_path):
        assert_refused(media("tracks", path), "not a regular file")
        assert_refused(media("copy", films["iods"], path), "not a regular file")


def test_copy_spares_its_input(films, tmp_path):
    path = tmp_path / "in.mp4"
    path.write_bytes(films["index_first"].read_bytes())
    os.link(path, tmp_path / "hard")
    os.symlink(path, tmp_path / "soft")
    for name in ("in.mp4", "hard", "soft"):
        assert_refused(media("copy", path, tmp_path / name), "same file")
    assert path.read_bytes() == films["index_first"].read_bytes()


def test_only_a_whole_copy_replaces_a_file(films, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    out = tmp_path / "out.mp4"
    out.write_bytes(b"precious")
    out.chmod(0o600)
    assert_refused(media("copy", films["iods"], out, preexec_fn=limit_file_size), "too large")
    assert_refused(media("copy", films["encrypted"], out), "samples are encrypted")
    assert list(tmp_path.iterdir()) == [out]
    assert out.read_bytes() == b"precious"
    output_of(TOOL, "copy", films["iods"], out)
    assert len(tracks(out)["tracks"]) == 2
    assert out.stat().st_mode & 0o777 == 0o600


def test_command_line(films):
    path = films["iods"]
    assert "metafs_media play FILE" in output_of(TOOL, "--help")
    assert output_of(TOOL, "--version").startswith("metafs_media ")
    assert_refused(media("samples", path, "3"), "no track 3")
    assert_refused(media(), "give a command", 16)
    assert_refused(media("trax", path), "not a command", 16)
    assert_refused(media("copy", path), "IN and OUT", 16)
    assert_refused(media("samples", path, "0"), "TRACK_ID", 16)
    assert_refused(media("play", path, "--json"), "--json", 16)
    for speed in ("0", "129", "nan", "fast"):
        assert_refused(media("play", path, "--speed", speed), "--speed", 16)
