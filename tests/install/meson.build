# It is not sanitized, since it is loaded into programs that are not, too.
fuse_faults = shared_module(
  'fuse_faults',
  'fuse_faults.c',
  dependencies: fuse.partial_dependency(compile_args: true),
  override_options: 'b_sanitize=none',
)

foreach name : ['arrays', 'daemon', 'discover', 'installed', 'list', 'mount_helper']
  test(
    'install-' + name,
    pytest,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    env: mount_env,
    depends: [check_metafs, create_metafs, fuse_faults, fuse_metafs, metafs_id, metafsctl, system_helpers],
    suite: 'install',
    timeout: 300,
  )
endforeach
