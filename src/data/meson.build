core_sources += files(
  'allocator.c',
  'buffers.c',
  'readahead.c',
  'scheduler.c',
  'throttle.c',
  'writebuffer.c',
)
