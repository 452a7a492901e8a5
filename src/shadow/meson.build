core_sources += files(
  'copies.c',
  'lineage.c',
  'load.c',
  'root.c',
  'round.c',
  'schedule.c',
  'shadows.c',
  'verify.c',
  'write.c',
)
