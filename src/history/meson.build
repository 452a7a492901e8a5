core_sources += files(
  'fold.c',
  'held.c',
  'history.c',
  'mend.c',
  'save.c',
  'schedule.c',
  'snapshots.c',
  'tally.c',
  'versions.c',
  'view.c',
)
