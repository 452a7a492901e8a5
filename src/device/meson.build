core_sources += files('device.c', 'file.c', 'lock.c', 'open.c', 'signature.c', 'sysfs.c')
