core_sources += files(
  'windows.c',
)
