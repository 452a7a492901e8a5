core_sources += files('fill.c', 'probe.c', 'report.c', 'timing.c')
core_sources += files(
  'attachments.c',
  'census.c',
  'check.c',
  'contents.c',
  'media.c',
  'mend.c',
  'names.c',
  'problems.c',
  'scrub.c',
  'space.c',
  'walk.c',
)
core_sources += files('extract.c', 'extract_node.c')
