project(
  'metafs',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'],
)

# time_t stays as the platform has it, because struct stat crosses into libfuse.
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DMETAFS_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wmissing-prototypes',
  '-Wformat=2',
  '-Wvla',
  language: 'c',
)

threads = dependency('threads')
blkid = dependency('blkid')
libmount = dependency('mount')
bsd = dependency('libbsd')
fuse = dependency('fuse3', version: '>= 3.14')
jansson = dependency('jansson')
smartcols = dependency('smartcols')
uuid = dependency('uuid')
xxhash = dependency('libxxhash', version: '>= 0.8')
if meson.get_compiler('c').has_function(
  'XXH3_64bits_dispatch',
  prefix: '#include <xxh_x86dispatch.h>',
  dependencies: xxhash,
)
  add_project_arguments('-DHAVE_XXH_DISPATCH', language: 'c')
endif

# Debian has no ISA-L for some architectures, such as i386.
isal = dependency('libisal', required: false)
if isal.found()
  add_project_arguments('-DHAVE_ISAL', language: 'c')
endif

public_headers = include_directories('include')
internal_headers = include_directories('src')

subdir('src')
subdir('tools')
subdir('man')
subdir('packaging')
subdir('bench')
if get_option('tests')
  subdir('tests')
endif
