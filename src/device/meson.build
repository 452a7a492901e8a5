core_sources += files('device.c', 'lock.c', 'open.c', 'signature.c')
