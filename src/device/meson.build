core_sources += files(
  'device.c',
  'devices.c',
  'file.c',
  'foreign.c',
  'lock.c',
  'mark.c',
  'open.c',
  'signature.c',
  'superblock.c',
  'sysfs.c',
)
