test(
  'compat',
  pytest,
  args: [pytest_args, files('test_compat.py')],
  env: mount_env,
  depends: [create_metafs, fuse_metafs],
  suite: 'mount',
  timeout: 120,
)

cut_short = executable('cut_short', 'cut_short.c', dependencies: core)
run_target(
  'compat-volume',
  command: [pytest, pytest_args, files('make_volume.py')],
  env: mount_env,
  depends: [create_metafs, fuse_metafs, cut_short],
)
