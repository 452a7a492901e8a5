core_sources += files(
  'copies.c',
  'load.c',
  'root.c',
  'schedule.c',
  'verify.c',
  'write.c',
)
