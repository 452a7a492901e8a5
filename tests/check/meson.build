test(
  'check',
  executable('test_check', 'test_check.c', 'damage.c', 'sample.c', dependencies: support),
  suite: 'check',
  timeout: 300,
)

test(
  'check_metafs',
  pytest,
  args: [pytest_args, files('test_check_metafs.py')],
  env: mount_env,
  depends: [create_metafs, fuse_metafs, check_metafs],
  suite: 'check',
  timeout: 300,
)
