metafsctl = executable(
  'metafsctl',
  ['extents.c', 'extract.c', 'grow.c', 'main.c', 'mounted.c', 'output.c', 'scrub.c', 'status.c'],
  dependencies: [display, jansson],
  install: true,
)
