core_sources += files('report.c', 'timing.c')
