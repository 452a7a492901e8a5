core_sources += files(
  'admission.c',
  'allocator.c',
  'claim.c',
  'free_runs.c',
  'shadow_area.c',
  'space.c',
)
