core_sources += files(
  'extent.c',
  'node.c',
  'xattr.c',
)
