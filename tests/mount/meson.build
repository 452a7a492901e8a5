# Other folders whose tests mount use these three too.
pytest = find_program('/usr/bin/python3')
pytest_args = ['-B', '-m', 'pytest', '-q', '-p', 'no:cacheprovider']
mount_env = {
  'METAFS_BUILD': meson.project_build_root(),
  'METAFS_LIBFUSE': fuse.version(),
  'PYTHONPATH': meson.current_source_dir(),
}

foreach name : ['access', 'applications', 'damage', 'extras', 'mappings', 'names', 'payload', 'programs', 'servers']
  test(
    'mount-' + name,
    pytest,
    args: [pytest_args, files('test_@0@.py'.format(name))],
    env: mount_env,
    depends: [create_metafs, fuse_metafs, metafsctl, system_helpers],
    suite: 'mount',
    # Its mount namespace would keep a copy of other tests' mounts, and so their daemons, alive.
    is_parallel: name != 'programs',
    timeout: 300,
  )
endforeach

foreach name, selection : {'pjdfstest': 'pjdfstest', 'fsx': 'fsx', 'faults': 'fault_trial'}
  test(
    'mount-' + name,
    pytest,
    args: [pytest_args, files('test_suites.py'), '-k', selection],
    env: mount_env,
    depends: [create_metafs, fuse_metafs],
    suite: 'slow',
    timeout: 900,
  )
endforeach
