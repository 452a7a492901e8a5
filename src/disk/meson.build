core_sources += files(
  'awaited.c',
  'buffers.c',
  'readahead.c',
  'scheduler.c',
  'throttle.c',
)
