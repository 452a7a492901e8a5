core_sources += files(
  'discover.c',
  'format.c',
  'provision.c',
  'restore.c',
  'survey.c',
)
