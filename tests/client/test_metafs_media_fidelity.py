"""Unusual tracks and times: metafs_media must list every sample, and copy without a change."""

import json
import struct

import pytest
from media_programs import TOOL, assert_refused, ffmpeg, frames, media, output_of, probe, tracks
from mp4_editing import box, children, content_at, replaced, table

TABLES = "moov/trak/mdia/minf/stbl"
FRAGMENTS = "-movflags frag_keyframe+delay_moov+default_base_moof"
FILM = "-i source.mp4 -c copy"
# Neither delay is a whole number of milliseconds, nor of the other track's ticks.
DELAYED = (
    "-itsoffset 0.123457 -i source.mp4 -itsoffset 1.000703 -i source.mp4 -map 0:v -map 1:a -c copy"
    " -movie_timescale 4410000"
)
CHAPTERS = "-i source.mp4 -i chapters.txt -map 0 -map_chapters 1 -c copy"
RECIPES = {
    "plain.mp4": FILM,
    "captions.mov": "-i source.mp4 -i captions.scc -map 0 -map 1 -c copy",
    "chapters.mp4": CHAPTERS,
    "chapters.mov": CHAPTERS,
    "chapter_track_alone.mp4": f"{CHAPTERS} -movflags disable_chpl",
    "subtitles.mp4": "-i source.mp4 -i text.srt -map 0 -map 1 -c copy -c:s mov_text -metadata:s:s language=fin",
    "time_code.mp4": f"{FILM} -timecode 01:02:03:04",
    "time_code.mov": f"{FILM} -timecode 01:02:03:04",
    "hints.mp4": f"{FILM} -movflags rtphint",
    "cover.m4a": "-i source.mp4 -i cover.png -map 0:a -map 1 -c copy -disposition:v attached_pic -metadata title=Song",
    "tags.mov": f"{FILM} -movflags use_metadata_tags -metadata camera=One -metadata:s:v rotate=90",
    "descriptor.mp4": f"{FILM} -skip_iods 0 -metadata creation_time=2020-01-02T03:04:05Z",
    "prores_pcm.mov": "-i source.mp4 -c:v prores -c:a pcm_s24le -ac 2",
    "pcm_96k.mov": "-i source.mp4 -vn -c:a pcm_s16be -ar 96000",
    "adpcm.mov": "-i source.mp4 -c:v mjpeg -c:a adpcm_ima_qt",
    "opus.mp4": "-i source.mp4 -vn -c:a libopus",
    "coarse_ticks.mp4": f"{FILM} -video_track_timescale 25",
    "trimmed.mp4": f"-ss 0.7 {FILM} -t 1.5",
    "negative_offsets.mp4": f"{FILM} -movflags negative_cts_offsets",
    "delayed.mp4": DELAYED,
    "fragments.mp4": f"{FILM} {FRAGMENTS}",
    "pcm_fragments.mov": "-i source.mp4 -vn -c:a pcm_s16le -frag_duration 500000",
    "delayed_fragments.mp4": f"{DELAYED} {FRAGMENTS}",
    "late_fragments.mp4": f"{FILM} -output_ts_offset 100.0007 {FRAGMENTS}+frag_discont",
    "late_fragments_no_edits.mp4": f"{FILM} -output_ts_offset 100.0007 {FRAGMENTS}+frag_discont -use_editlist 0",
    "stills.mp4": "-i source.mp4 -an -c:v mpeg4 -g 1 -frames:v 10 -use_editlist 0",
}


@pytest.fixture(scope="module")
def films(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unusual")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        (directory / "text.srt").write_text("1\n0:0:0,500 --> 0:0:1,000\nOne\n")
        (directory / "captions.scc").write_text(
            "Scenarist_SCC V1.0\n\n00:00:00:10\t9420 9470 c8e9 942f\n\n00:00:02:00\t942c 942c\n\n"
        )
        (directory / "chapters.txt").write_text(
            ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1000\nSTART=0\nEND=1200\ntitle=Opening\n"
            "[CHAPTER]\nTIMEBASE=1/1000\nSTART=1200\nEND=3000\ntitle=Ending\n"
        )
        ffmpeg(
            *"-f lavfi -i testsrc=s=64x48:r=25:d=3 -f lavfi -i sine=r=44100:d=3 -pix_fmt yuv420p -g 12".split(),
            *"-c:v libx264 -bf 2 -b_strategy 0 -video_track_timescale 90000 source.mp4".split(),
            *"-frames:v 1 cover.png".split(),
        )
        for name, recipe in RECIPES.items():
            ffmpeg(*recipe.split(), name)
    return directory


def as_played(path):
    """What a player gets: the streams with their packets, the chapters and the tags."""
    options = "-v error -of json -show_streams -show_chapters -show_data_hash md5 -show_entries".split()
    entries = "format_tags:packet=stream_index,pts,dts,flags,size,data_hash"
    found = json.loads(output_of("ffprobe", *options, entries, path))
    packets = found.pop("packets")
    for stream in found["streams"]:
        stream["packets"] = [packet for packet in packets if packet["stream_index"] == stream["index"]]
    return found


def copy_of(path, tmp_path):
    result = media("copy", path, tmp_path / "copy.mp4")
    assert (result.returncode, result.stderr) == (0, "")
    return tmp_path / "copy.mp4"


def samples(path, track_id):
    lines = output_of(TOOL, "samples", path, str(track_id)).splitlines()
    return [tuple(map(int, line.split())) for line in lines]


def edited(original, tmp_path, changes):
    data = original.read_bytes()
    for path, content in changes.items():
        data = replaced(data, path, content)
    (tmp_path / "edited.mp4").write_bytes(data)
    return tmp_path / "edited.mp4"


@pytest.mark.parametrize("name", [name for name in RECIPES if "fragments" not in name])
def test_a_copy_plays_as_the_original(films, name, tmp_path):
    copy = copy_of(films / name, tmp_path)
    assert as_played(copy) == as_played(films / name)
    for field in ("tracks", "initial_object_descriptor"):
        assert tracks(copy)[field] == tracks(films / name)[field]


@pytest.mark.parametrize("name", [name for name in RECIPES if "fragments" in name])
def test_a_copy_of_fragments_keeps_every_time(films, name, tmp_path):
    def packets(path):
        return [[(p["pts"], p["dts"], p["data_hash"]) for p in s["packets"]] for s in as_played(path)["streams"]]

    copy = copy_of(films / name, tmp_path)
    assert packets(copy) == packets(films / name)
    assert [kind for kind, _ in children(copy.read_bytes())] == ["ftyp", "free", "mdat", "moov"]


@pytest.mark.parametrize("audio_filter", ["anull", "asetpts='PTS+gte(T,1.5)*2/TB'"], ids=["reordering", "pause"])
def test_uncompressed_audio_is_not_shifted_to_close_a_gap(films, audio_filter, tmp_path):
    """Even without a pause, ffmpeg starts the second fragment's audio late by the video's reordering delay."""
    options = "-c:v copy -c:a pcm_s16le -movflags frag_keyframe".split()
    ffmpeg("-i", films / "source.mp4", "-af", audio_filter, *options, tmp_path / "gap.mov")
    assert_refused(media("copy", tmp_path / "gap.mov", tmp_path / "out.mov"), "gap.mov: uncompressed audio has a gap")
    assert [path.name for path in tmp_path.iterdir()] == ["gap.mov"]


def test_a_start_delay_is_kept_to_the_tick(films, tmp_path):
    video = probe(copy_of(films / "delayed.mp4", tmp_path))[0]
    assert video["packets"][0]["pts"] == round(0.123457 * 90000)


@pytest.mark.parametrize("name", ["chapters.mp4", "chapters.mov", "chapter_track_alone.mp4"])
def test_chapters_are_no_subtitles(films, name, tmp_path):
    copy = copy_of(films / name, tmp_path)
    assert [track["kind"] for track in tracks(copy)["tracks"]] == ["video", "audio", "data"]
    marks = [(chapter["start_time"], chapter["tags"]["title"]) for chapter in as_played(copy)["chapters"]]
    assert marks == [("0.000000", "Opening"), ("1.200000", "Ending")]


def test_captions_are_listed_and_copied_as_stored(films, tmp_path):
    """Cameras wrap each caption in a cdat box, which libavformat would unpack."""
    data = bytearray((films / "captions.mov").read_bytes())
    [size] = struct.unpack_from(">I", content_at(data, "moov/trak:2/mdia/minf/stbl/stsz"), 12)
    [offset] = struct.unpack_from(">I", content_at(data, "moov/trak:2/mdia/minf/stbl/stco"), 8)
    caption = box("cdat", bytes.fromhex("9420c8e9").ljust(size - 8, b"\x80"))
    assert len(caption) == size
    data[offset : offset + size] = caption
    (tmp_path / "camera.mov").write_bytes(data)
    assert (offset, size) in [sample[:2] for sample in samples(tmp_path / "camera.mov", 3)]
    copy = copy_of(tmp_path / "camera.mov", tmp_path)
    assert caption in copy.read_bytes()
    assert as_played(copy) == as_played(tmp_path / "camera.mov")


def test_a_data_track_of_an_unknown_kind_is_copied(films, tmp_path):
    data = (films / "subtitles.mp4").read_bytes().replace(b"tx3g", b"mebx").replace(b"sbtl", b"meta")
    (tmp_path / "sensor.mp4").write_bytes(data)
    copy = copy_of(tmp_path / "sensor.mp4", tmp_path)
    assert tracks(copy)["tracks"][2]["kind"] == "data"
    assert as_played(copy) == as_played(tmp_path / "sensor.mp4")


def test_an_edit_list_is_copied_whole(films, tmp_path):
    cuts = table(">IiI", (250, -1, 0x10000), (500, 150000, 0x10000), (700, 20000, 0x10000))
    path = edited(films / "plain.mp4", tmp_path, {"moov/trak/edts/elst": cuts})
    copy = copy_of(path, tmp_path)
    assert content_at(copy.read_bytes(), "moov/trak/edts/elst") == cuts
    assert frames(copy) == frames(path)
    assert [sample[0] for sample in samples(path, 1)] == [int(p["pos"]) for p in probe(path)[0]["packets"]]


def with_second_description(films, tmp_path, kind):
    """Ten samples in two chunks, of which the second has its own description."""
    original = films / "stills.mp4"
    [(first_kind, entry)] = children(content_at(original.read_bytes(), f"{TABLES}/stsd")[8:])
    offsets = [sample[0] for sample in samples(original, 1)]
    entries = box(first_kind, entry) + box(kind, entry.replace(b"Lavc", b"Else"))
    changes = {
        f"{TABLES}/stsd": struct.pack(">II", 0, 2) + entries,
        f"{TABLES}/stsc": table(">III", (1, 4, 1), (2, 6, 2)),
        f"{TABLES}/stco": table(">I", (offsets[0],), (offsets[4],)),
    }
    return edited(original, tmp_path, changes)


@pytest.mark.parametrize("kind", ["mp4v", "s263"])
def test_samples_keep_their_descriptions(films, kind, tmp_path):
    path = with_second_description(films, tmp_path, kind)
    assert len(samples(path, 1)) == 10
    copy = copy_of(path, tmp_path)
    for name in ("stsd", "stsc", "stsz"):
        assert content_at(copy.read_bytes(), f"{TABLES}/{name}") == content_at(path.read_bytes(), f"{TABLES}/{name}")


@pytest.mark.parametrize(
    "durations",
    [
        [0, 0, 0, 512, 512, 512, 512, 512, 512, 512],
        [512, 512, 0, 0, 0, 0, 512, 512, 512, 512],
        [512, 512, 512, 512, 512, 512, 512, 0, 0, 0],
        [0] * 10,
    ],
    ids=["start", "middle", "end", "all"],
)
def test_samples_that_share_a_time_are_listed_played_and_copied(films, durations, tmp_path):
    stts = table(">II", *((1, duration) for duration in durations))
    path = edited(films / "stills.mp4", tmp_path, {f"{TABLES}/stts": stts})
    sizes = [sample[1] for sample in samples(films / "stills.mp4", 1)]
    wanted = [(size, sum(durations[:at])) for at, size in enumerate(sizes)]
    for film in (path, copy_of(path, tmp_path)):
        assert [sample[1:3] for sample in samples(film, 1)] == wanted
        for speed in ("128", "-128"):
            assert output_of(TOOL, "play", film, "--speed", speed).splitlines()[-1].startswith("10 samples, ")


@pytest.mark.parametrize("last", [-1, -512, -(2**31)])
def test_a_negative_last_duration_does_not_lengthen_the_copy(films, last, tmp_path):
    path = edited(films / "stills.mp4", tmp_path, {f"{TABLES}/stts": table(">Ii", (9, 512), (1, last))})
    runs = struct.iter_unpack(">II", content_at(copy_of(path, tmp_path).read_bytes(), f"{TABLES}/stts")[8:])
    assert 9 * 512 <= sum(count * ticks for count, ticks in runs) <= 10 * 512


def test_backward_play_keeps_a_sample_that_shares_its_time_with_the_next_key(films, tmp_path):
    tables = content_at((films / "stills.mp4").read_bytes(), TABLES) + box("stss", table(">I", (1,), (6,)))
    stts = table(">II", (4, 51200), (1, 0), (5, 51200))
    path = edited(films / "stills.mp4", tmp_path, {TABLES: tables, f"{TABLES}/stts": stts})
    assert output_of(TOOL, "play", path, "--speed", "-128").splitlines()[-1].startswith("10 samples, ")


def test_boxes_outside_the_index_are_copied(films, tmp_path):
    xmp = box("uuid", bytes(16) + b"<x:xmpmeta/>")
    (tmp_path / "in.mp4").write_bytes((films / "plain.mp4").read_bytes() + xmp)
    assert xmp in copy_of(tmp_path / "in.mp4", tmp_path).read_bytes()


@pytest.mark.parametrize(
    ("appended", "words"),
    [
        (b"what a camera appends", "the data after the last box"),
        (box("meta", bytes(4) + box("iloc", bytes(8))), "a meta box with items (iloc)"),
        (box("emsg", bytes(24)) * 2, "the events and clock times of fragments (emsg, prft)"),
    ],
    ids=["trailer", "items", "events"],
)
def test_copy_tells_what_it_leaves_out(films, appended, words, tmp_path):
    (tmp_path / "in.mp4").write_bytes((films / "plain.mp4").read_bytes() + appended)
    result = media("copy", tmp_path / "in.mp4", tmp_path / "out.mp4")
    assert (result.returncode, result.stderr) == (0, f"metafs_media: left out of the copy: {words}\n")
    assert as_played(tmp_path / "out.mp4") == as_played(films / "plain.mp4")


def test_fragments_in_several_codecs_are_refused(films, tmp_path):
    [(kind, entry)] = children(content_at((films / "fragments.mp4").read_bytes(), f"{TABLES}/stsd")[8:])
    stsd = struct.pack(">II", 0, 2) + box(kind, entry) + box("hvc1", entry)
    path = edited(films / "fragments.mp4", tmp_path, {f"{TABLES}/stsd": stsd})
    assert_refused(media("samples", path, "1"), "more than one codec")
    assert_refused(media("copy", path, tmp_path / "out.mp4"), "more than one codec")
    assert len(samples(path, 2)) == len(samples(films / "fragments.mp4", 2))


def test_fragments_that_go_back_in_time_are_refused(films, tmp_path):
    path = edited(films / "fragments.mp4", tmp_path, {"moof:2/traf/tfdt": struct.pack(">IQ", 1 << 24, 50000)})
    assert_refused(media("copy", path, tmp_path / "out.mp4"), "edited.mp4: a sample's time stamps are out of order")
