core_sources += files(
  'allocator.c',
)
