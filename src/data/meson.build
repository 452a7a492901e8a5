core_sources += files(
  'allocator.c',
  'awaited.c',
  'buffers.c',
  'readahead.c',
  'scheduler.c',
  'throttle.c',
  'writebuffer.c',
)
