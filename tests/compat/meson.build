test(
  'compat',
  pytest,
  args: [pytest_args, files('test_compat.py')],
  env: mount_env,
  depends: [create_metafs, fuse_metafs, check_metafs, metafsctl],
  suite: 'mount',
  timeout: 120,
)

cut_short = executable('cut_short', 'cut_short.c', dependencies: core)
foreach made : ['volume', 'pool']
  run_target(
    'compat-' + made,
    command: [pytest, pytest_args, files('make_@0@.py'.format(made))],
    env: mount_env,
    depends: [create_metafs, fuse_metafs, check_metafs, metafsctl, cut_short],
  )
endforeach
