core_sources += files(
  'calls.c',
  'grow.c',
  'open.c',
  'recover.c',
  'reload.c',
  'scrub.c',
  'status.c',
  'sync.c',
  'volume.c',
)
