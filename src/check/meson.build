core_sources += files('fill.c', 'probe.c', 'report.c', 'timing.c')
