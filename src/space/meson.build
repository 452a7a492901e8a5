core_sources += files(
  'admission.c',
  'allocator.c',
  'claim.c',
  'free_runs.c',
  'leaving.c',
  'members.c',
  'pins.c',
  'replacement.c',
  'shadow_area.c',
  'space.c',
)
