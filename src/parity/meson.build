core_sources += files(
  'code.c',
  'compute.c',
  'dismantle.c',
  'jobs.c',
  'parity.c',
  'plan.c',
  'reconstruct.c',
  'update.c',
  'verify.c',
)
