core_sources += files(
  'copies.c',
  'root.c',
  'shadow.c',
  'write.c',
)
