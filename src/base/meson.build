base = declare_dependency(
  link_with: static_library(
    'metafs-base',
    files('bytes.c', 'log.c', 'process.c', 'rangeset.c', 'runtime.c', 'text.c'),
    include_directories: internal_headers,
    dependencies: [bsd, threads],
  ),
  include_directories: [internal_headers, public_headers],
  dependencies: [bsd, threads, xxhash],
)
