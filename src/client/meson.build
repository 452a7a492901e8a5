pkgconfig = import('pkgconfig')
public_header_dir = meson.project_source_root() / 'include' / 'metafs'

stream_library = shared_library(
  'metafs-stream',
  'stream.c',
  include_directories: public_headers,
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'stream.map',
  link_depends: 'stream.map',
  version: '0.0.0',
  install: true,
)
libmetafs_stream = declare_dependency(
  link_with: stream_library,
  include_directories: public_headers,
)
install_headers(public_header_dir / 'ioctl.h', public_header_dir / 'stream.h', subdir: 'metafs')
pkgconfig.generate(stream_library, description: 'Declares the rate of a stream to MetaFS')

libav = [
  dependency('libavformat', version: '>= 59.27', required: get_option('media')),
  dependency('libavcodec', required: get_option('media')),
  dependency('libavutil', required: get_option('media')),
]
with_media = libav[0].found() and libav[1].found() and libav[2].found()
if not with_media
  subdir_done()
endif

media_library = shared_library(
  'metafs-media',
  files(
    'draft.c',
    'media_box.c',
    'media_codec.c',
    'media_edits.c',
    'media_index.c',
    'media_io.c',
    'media_metadata.c',
    'media_reader.c',
    'media_samples.c',
    'media_tables.c',
    'media_writer.c',
    'mp4_boxes.c',
  ),
  include_directories: internal_headers,
  dependencies: [libav, libmetafs_stream],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'media.map',
  link_depends: 'media.map',
  version: '0.0.0',
  install: true,
)
libmetafs_media = declare_dependency(link_with: media_library, dependencies: libmetafs_stream)
install_headers(public_header_dir / 'media.h', subdir: 'metafs')
pkgconfig.generate(
  media_library,
  description: 'MP4 files by track and sample, with their rate declared to MetaFS',
  requires: stream_library,
)

# The work behind metafs_media, which is not part of the library.
media_copy_source = files('copy.c')
media_play_source = files('play.c')
