core_sources += files(
  'awaited.c',
  'buffers.c',
  'disk.c',
  'readahead.c',
  'scheduler.c',
  'throttle.c',
  'verify.c',
)
