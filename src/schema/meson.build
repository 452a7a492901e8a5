core_sources += files(
  'disks_text.c',
  'extent.c',
  'node.c',
  'row.c',
  'xattr.c',
)
