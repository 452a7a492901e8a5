core_sources += files(
  'discover.c',
  'format.c',
  'gather.c',
  'provision.c',
  'restore.c',
  'roster.c',
  'search.c',
  'survey.c',
)
