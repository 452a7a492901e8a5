core_sources += files(
  'root.c',
  'shadow.c',
  'write.c',
)
