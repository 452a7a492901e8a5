metafsctl = executable(
  'metafsctl',
  ['extents.c', 'extract.c', 'grow.c', 'list.c', 'main.c', 'mounted.c', 'output.c', 'scrub.c', 'status.c'],
  dependencies: [display, jansson, mount_table],
  install: true,
)
